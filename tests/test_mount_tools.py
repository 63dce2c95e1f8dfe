"""Everyday programs, run on two mounts."""

import contextlib

import apsw
import pytest

from mounts import shell, together


def test_git_commits_from_either_mount_are_seen_by_the_other(both):
    git = "GIT_CONFIG_GLOBAL=/dev/null git -c user.name=test -c user.email=test@example.invalid"
    shell(f"{git} init -q --template= .", both[0])
    for number in range(4):
        shell(f"seq {number}00 >f{number}; {git} add .; {git} commit -qm {number}", both[number % 2])
    shell(f"{git} gc -q", both[0])
    report = shell(f"{git} fsck --strict; {git} status --short; {git} log --format=%s", both[1])
    assert report.stdout.split() == ["3", "2", "1", "0"]


def test_rsync_finds_nothing_to_do_through_the_other_mount(both, tmp_path):
    shell(
        """mkdir -p d/e; seq 99999 >d/f; ln d/f hard; ln -s d/f soft; truncate -s 9M sparse; mkfifo fifo
        setfattr -n user.x -v 1 d/f; setfacl -m u:4001:rw d/f; chown 4002:4003 d/e; touch -d @1.5 d""",
        tmp_path,
    )
    shell(f"rsync -aHAXS ./ {both[0]}", tmp_path)
    assert shell(f"rsync -aHAXSnic ./ {both[1]}", tmp_path).stdout == ""


def test_sqlite_keeps_every_row_from_two_mounts(both):
    def insert(root):
        with contextlib.closing(apsw.Connection(f"{root}/db")) as database:
            database.set_busy_timeout(60_000)
            for _ in range(15):
                database.execute("begin immediate")
                database.execute("insert into t select count(*) from t")
                database.execute("commit")

    with contextlib.closing(apsw.Connection(f"{both[0]}/db")) as database:
        database.execute("create table t (n)")
        together(*(lambda root=root: insert(root) for root in both * 2))
        assert database.execute("select n from t").fetchall() == [(n,) for n in range(60)]
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]


def test_sqlite_in_wal_mode_is_refused_on_a_second_mount(both):
    with contextlib.closing(apsw.Connection(f"{both[0]}/db")) as first:
        assert first.pragma("journal_mode", "wal") == "wal"
        first.execute("create table t (n); insert into t values (1)")
        with contextlib.closing(apsw.Connection(f"{both[1]}/db")) as second:
            with pytest.raises(apsw.IOError):
                second.execute("insert into t values (2)")
        first.execute("insert into t values (3)")
    with contextlib.closing(apsw.Connection(f"{both[1]}/db")) as second:
        assert second.execute("select n from t").fetchall() == [(1,), (3,)]


@pytest.mark.parametrize("user", [0, 4001])
def test_cp_keeps_modes_and_access_lists(both, user):
    a, b = both
    a.chmod(0o777)
    script = """mkdir old inherits; setfacl -d -m u:4003:rwx inherits; cd old
        for mode in 400 600 640 644 755 777 1644 2755 4755; do seq $mode >$mode; chmod $mode $mode; done
        seq 9 >listed; setfacl -m u:4002:r listed; seq 9 >masked; setfacl -m m::r masked
        cd ..; cp -a old new; cp -a old inherits"""
    shell(script, a, user)
    old, *copies = (shell("getfacl *; cat *", b / name).stdout for name in ("old", "new", "inherits/old"))
    assert copies == [old, old]
