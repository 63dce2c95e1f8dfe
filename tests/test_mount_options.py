"""What mount.gfs accepts, and how it refuses the rest."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gfs_proto.errors import SetupError
from gfsfuse.mount.options import parse_options

ALWAYS = {"default_permissions", "subtype=gfs", "fsname=master"}


def parse(text, **more):
    return parse_options("master", "/mnt", text, **more)


def for_kernel(text):
    return parse(text).fuse - ALWAYS - {"allow_other"}


def mount_gfs(*arguments):
    command = [sys.executable, "-m", "gfsfuse.mount.command", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_defaults():
    options = parse("")
    assert (options.masters, options.subdir, options.timeout) == (["master:7100"], b"/", math.inf)
    assert not (options.insecure or options.read_only or options.stale or options.foreground)
    assert options.fuse >= ALWAYS


def test_what_fstab_passes_changes_nothing():
    text = "rw,defaults,_netdev,relatime,nofail,noauto,user=ann,x-systemd.automount,X-mount.mkdir=0700,nosuid"
    assert parse(text) == parse("")


def test_the_later_of_two_opposites_wins():
    assert for_kernel("ro,suid,nodev,noexec,rw,dev") == {"suid", "dev", "noexec"}
    assert parse("rw,ro").read_only


def test_options_as_people_type_them():
    options = parse(' RO, Stale ,timeout = 2.5s,,credentials="Keys,old.pem",metrics=[::1]:9100\r\n')
    assert (options.read_only, options.stale, options.timeout) == (True, True, 2.5)
    assert (options.credentials, options.metrics) == (Path.cwd() / "Keys,old.pem", "[::1]:9100")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("colour", "unknown option 'colour'"),
        ("stale", "ro,stale"),
        ("insecure=no", "takes no value"),
        ("credentials=", "needs a value"),
        ("metrics=localhost", "no port"),
        ("remount", "cannot be changed"),
        *((f"timeout={value}", "seconds above 0") for value in ("0", "-1", "nan", "soon")),
    ],
)
def test_a_bad_option_is_named(text, cause):
    with pytest.raises(SetupError, match=cause):
        parse(text)


WORDS = st.sampled_from(
    [
        "ro",
        "stale",
        "timeout=",
        "log=",
        "metrics=",
        "context=",
        "x-",
        ",",
        "=",
        '"',
        "~",
        "1",
        ":",
        "\\",
        "\0",
    ]
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(WORDS | st.text(max_size=3)).map("".join), st.text(max_size=8), st.booleans())
def test_any_text_is_refused_in_one_line_or_is_safe_for_libfuse(text, subdir, sloppy):
    try:
        options = parse_options(f"master:/{subdir}", "/mnt", text, sloppy=sloppy)
    except SetupError as error:
        assert "\n" not in str(error)
    else:
        assert all(option.isascii() and "," not in option for option in options.fuse)
        assert options.timeout > 0


def test_the_helper_convention(tmp_path):
    result = mount_gfs("127.0.0.1", tmp_path, "-sfnv", "-o", "rw,colour", "-t", "gfs")
    assert (result.returncode, result.stderr) == (0, "")
    assert "would be mounted" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["127.0.0.1"], "Missing argument"),
        (["127.0.0.1", "/no/such/place"], "does not exist"),
        (["127.0.0.1", __file__], "not a directory"),
    ],
)
def test_a_mistake_gets_one_line(arguments, cause):
    result = mount_gfs(*arguments)
    assert result.returncode != 0
    [line] = result.stderr.splitlines()
    assert cause in line


def test_nothing_that_cannot_fork_is_loaded_before_the_fork():
    code = "import sys, gfsfuse.mount.command; print({'trio', 'grpc', 'pyfuse3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"
