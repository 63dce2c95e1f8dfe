"""A directory tree that clients change in turn, compared with an exact model, while others look on.

`doubts` holds each state that the tree may fall back to if the session that has the turn is lost: the call
in flight may not have happened, and nor may creations that were never synced, or the latest removals.
"""

import errno
import os
import stat
from typing import NamedTuple

import trio

from gfs_proto import methods
from gfs_proto.admin_pb2 import Configure, ListTrash, Purge, Restore, Snapshot
from sim.mount import split

_NAMES = "abcdefgh"
_DATA_BYTES = 300
_REMOVAL_SECONDS = 0.1
DIRECTORY = 0


class Model(NamedTuple):
    names: dict  # path -> the file's number, or DIRECTORY
    files: dict  # number -> (data, mode)

    def below(self, path):
        return [name for name in self.names if name.startswith(f"{path}/")]

    def but(self, gone=(), names=None, files=None):
        kept = {path: number for path, number in self.names.items() if path not in gone}
        return Model(kept | (names or {}), self.files | (files or {}))

    def view(self):
        numbers = list(self.names.values())
        return {
            path: (*self.files[number], numbers.count(number)) if number else DIRECTORY
            for path, number in self.names.items()
        }


class Tree:
    def __init__(self, sim, home):
        self.sim, self.rng, self.home = sim, sim.rng, home
        self.timeline = [Model({}, {})]  # ends with the call in flight, if any
        self.now = 0  # the index of the last state that a call has returned
        self.doubts = []
        self.session, self.cut_short, self.changed_at = 0, False, 0
        self.quota = self.rng.choice([0, 0, 0, 6])

    @property
    def model(self):
        return self.timeline[self.now]

    async def prepare(self, mount):
        settings = Configure(ino=(await mount.node(self.home)).ino, quota_files=self.quota)
        self.has_trash = self.rng.random() < 0.6
        if not self.has_trash:
            settings.keep_seconds = 0
        await mount.call(methods.CONFIGURE, settings)

    def start(self, nursery):
        client = self.rng.choice([None, None, self.sim.clients[0]])
        nursery.start_soon(lambda: self.sim.repeat(self._turn, client=client, rest_seconds=0.001))
        if self.rng.random() < 0.5:
            nursery.start_soon(lambda: self.sim.repeat(self._look, rest_seconds=0.01))

    async def _look(self, mount):
        path, first, doubts = f"{self.home}/{self.rng.choice(_NAMES)}", self.now, list(self.doubts)
        session = self.session
        found = await mount.find(path) is not None
        states = self.timeline[first:]
        if not any((path in state.names) == found for state in states):
            lost = session != self.session or await self.sim.has_ended(session)
            assert lost and any((path in state.names) == found for state in doubts), f"{path} is stale"

    async def _observe(self, mount, path, listing):
        view, directory = {}, await mount.node(path)
        if listing:
            entries = await mount.list(directory)
        else:
            entries = [(name, node) for name in _NAMES if (node := await mount.find(f"{path}/{name}"))]
        for name, node in entries:
            child, attr = f"{path}/{name}", await mount.stat(node)
            if stat.S_ISDIR(attr.mode):
                view |= {child: DIRECTORY} | await self._observe(mount, child, listing=True)
            else:
                view[child] = data, _, _ = await mount.read_all(child), attr.mode & 0o777, attr.nlink
                assert attr.size == len(data), f"{child} has the size {attr.size} and {len(data)} bytes"
        return view

    async def check(self, mount):
        """Compare the whole tree, and settle any doubt."""
        sim, session = self.sim, mount.session
        while self.cut_short and not await sim.has_ended(self.session):
            if self.cut_short == errno.ENOSPC:
                break
            await trio.sleep(0.25)
        try:
            view = await self._observe(mount, self.home, listing=self.rng.random() < 0.7)
        except FileNotFoundError, AssertionError:
            if session == mount.session or not self.doubts:
                raise
        if session != mount.session:
            raise OSError(errno.EIO, "the session ended during the look")
        states = self.timeline[self.now :]
        if sim.first_fault_at < self.changed_at + _REMOVAL_SECONDS and await sim.has_ended(self.session):
            states += self.doubts
        match = next((state for state in states if state.view() == view), None)
        expected = self.model.view()
        assert match, (
            f"the tree differs at {sorted(p for p in view | expected if view.get(p) != expected.get(p))}"
        )
        self.timeline.append(match)
        self.now, self.cut_short = len(self.timeline) - 1, False
        if session != self.session:
            self.doubts, self.session = [], session

    async def _turn(self, mount):
        if self.cut_short or mount.session != self.session or self.rng.random() < 0.2:
            await self.check(mount)
        steps = [
            self._create,
            self._remove,
            self._mkdir,
            self._rename,
            self._link,
            self._rewrite,
            self._snapshot,
        ]
        self.cut_short = True
        try:
            for step in self.rng.choices(steps, [5, 3, 1, 2, 1, 1, 0.5], k=self.rng.randint(1, 4)):
                await step(mount)
        except OSError as error:
            if mount.session != self.session:  # its model may have lost deferred changes
                raise OSError(errno.EIO, str(error)) from None
            self.cut_short = error.errno
            raise
        self.cut_short = False

    async def _do(self, mount, text, after, call, refusal=0, durable=True):
        """`after` is the state that `call` must lead to, unless it must be refused."""
        if self.quota and len(after.names) > self.quota:
            refusal = refusal or errno.EDQUOT
        mount.note(f"{text} {errno.errorcode.get(refusal, '')}")
        if not refusal:
            self.timeline.append(after)
        try:
            result = await call
        except OSError as error:
            if error.errno != refusal:
                raise
            return None
        if mount.session != self.session:
            self.cut_short = True
            raise OSError(errno.EIO, "the session ended during the turn")
        assert not refusal, f"{text} was not refused"
        self.doubts = [] if durable else [*self.doubts, self.model]
        self.now, self.changed_at = len(self.timeline) - 1, trio.current_time()
        return result

    def _directory(self):
        shallow = [path for path, number in self.model.names.items() if not number and path.count("/") < 4]
        return self.rng.choice([self.home, *shallow])

    def _path(self, directory=None):
        return f"{directory or self._directory()}/{self.rng.choice(_NAMES)}"

    def _existing(self, files_only=False):
        paths = [path for path, number in self.model.names.items() if number or not files_only]
        return self.rng.choice(paths) if paths else None

    def _taken(self, path):
        return errno.EEXIST * (path in self.model.names)

    async def _create(self, mount):
        directory = self._directory()
        for name in self.rng.sample(_NAMES, self.rng.choice([1, 5])):
            path, number = f"{directory}/{name}", self.sim.tick()
            opening = mount.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY)
            after = self.model.but(names={path: number}, files={number: (b"", 0o644)})
            if handle := await self._do(
                mount, f"creates {path}", after, opening.__aenter__(), self._taken(path), False
            ):
                try:
                    await self._fill(mount, path, handle)
                finally:
                    await opening.__aexit__(None, None, None)

    async def _fill(self, mount, path, handle):
        number, data = self.model.names[path], self.rng.randbytes(_DATA_BYTES)
        old, mode = self.model.files[number]
        if self.rng.random() < 0.4:
            mode = self.rng.randrange(0o1000)
            after = self.model.but(files={number: (old, mode)})
            await self._do(
                mount, f"chmods {path}", after, mount.change(handle.node, mode=mode), durable=False
            )

        async def write():
            await mount.write(handle, 0, data)
            await mount.flush(handle)

        after = self.model.but(files={number: (data, mode)})
        await self._do(mount, f"writes {path}", after, write(), durable=not self.doubts or handle.node.fresh)

    async def _rewrite(self, mount):
        if path := self._existing(files_only=True):
            async with mount.open(path, os.O_WRONLY) as handle:
                await self._fill(mount, path, handle)

    async def _mkdir(self, mount):
        path = self._path()
        after = self.model.but(names={path: DIRECTORY})
        await self._do(mount, f"makes {path}", after, mount.mkdir(path), self._taken(path))

    async def _link(self, mount):
        if old := self._existing(files_only=True):
            after = self.model.but(names={(new := self._path()): self.model.names[old]})
            await self._do(mount, f"links {old} {new}", after, mount.link(old, new), self._taken(new))

    async def _remove(self, mount):
        directory = self._directory()
        paths = [path for path in self.model.names if split(path)[0] == directory]
        for path in paths[: self.rng.choice([1, 8])]:
            number, refusal = self.model.names[path], errno.ENOTEMPTY * bool(self.model.below(path))
            call = mount.remove(path, directory=not number)
            await self._do(
                mount, f"removes {path}", self.model.but([path]), call, refusal, durable=not number
            )
            if self.has_trash and not refusal and self.rng.random() < 0.15:
                await self._restore(mount, path, number)
        if self.rng.random() < 0.3:
            await mount.vfs.sync_directory(await mount.node(directory))
            self.doubts = [
                state for state in self.doubts if not set(paths) & (state.names.keys() - self.model.names)
            ]

    async def _restore(self, mount, path, number):
        entries, after = [], 0
        while after := (
            page := await mount.call(methods.LIST_TRASH, ListTrash(path=path.encode(), after=after))
        ).after:
            entries += [entry for entry in page.entries if entry.path == path.encode()]
        if self.sim.disks_filled:  # the trash may be purged at any moment
            return
        if not entries:
            raise OSError(errno.ENOENT, f"{path} is not in the trash")
        restoring = mount.call(methods.RESTORE, Restore(id=entries[-1].id))
        await self._do(mount, f"restores {path}", self.model.but(names={path: number}), restoring)
        await mount.call(methods.PURGE, Purge(ids=[entry.id for entry in entries]))

    async def _rename(self, mount):
        model, old, new = self.model, self._existing(), self._path()
        if (
            not old
            or new.startswith(f"{old}/")
            or old.startswith(f"{new}/")
            or model.names.get(new) == model.names[old]
        ):
            return
        refusal = errno.EISDIR if model.names[old] and model.names.get(new) == DIRECTORY else 0
        refusal = errno.ENOTDIR if not model.names[old] and new in model.names else refusal
        moved = {new + path.removeprefix(old): model.names[path] for path in [old, *model.below(old)]}
        after = model.but([old, *model.below(old)], moved)
        await self._do(mount, f"renames {old} {new}", after, mount.rename(old, new), refusal)

    async def _snapshot(self, mount):
        model, old, new = self.model, self._existing(), self._path()
        if not old or new.startswith(f"{old}/") or len(model.names) > 20:
            return
        paths = [old, *model.below(old)]
        copies = {model.names[path]: self.sim.tick() for path in paths if model.names[path]}
        names = {new + path.removeprefix(old): copies.get(model.names[path], DIRECTORY) for path in paths}
        after = model.but(names=names, files={copy: model.files[number] for number, copy in copies.items()})
        source, parent = await mount.node(old), await mount.node(split(new)[0])
        call = mount.call(
            methods.SNAPSHOT, Snapshot(source=source.ino, parent=parent.ino, name=split(new)[1])
        )
        await self._do(mount, f"copies {old} {new}", after, call, self._taken(new))
