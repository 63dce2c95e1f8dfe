"""The build hook that compiles hooks.c against this machine's libfuse."""

import shutil
import tempfile
from pathlib import Path

from cffi import FFI
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path("gfsfuse/mount/native")


class CompileHooks(BuildHookInterface):
    def initialize(self, version, build_data):
        folder = Path(self.root) / PACKAGE
        ffi = FFI()
        ffi.cdef((folder / "hooks.cdef").read_text())
        ffi.set_source_pkgconfig(
            "gfsfuse.mount.native._hooks",
            ["fuse3"],
            (folder / "hooks.c").read_text(),
            define_macros=[("FUSE_USE_VERSION", "35")],
            libraries=["dl"],
        )
        with tempfile.TemporaryDirectory() as scratch:
            built = Path(ffi.compile(tmpdir=scratch))
            # A running mount has the old file mapped, so it must be replaced, never overwritten.
            (folder / built.name).unlink(missing_ok=True)
            shutil.copy(built, folder)
        build_data.update(pure_python=False, infer_tag=True)
        build_data["artifacts"].append(f"/{PACKAGE / built.name}")
