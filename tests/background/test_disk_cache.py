"""The disk cache gives what was built for the same key, and nothing else."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import stepping
from stepping import starters, until

import graphlift
from graphlift.backends import toolchain
from graphlift.backends.store import Store
from graphlift.extend import Toolchain

TOOLCHAIN = Toolchain("test", (1,), "TEST_LEVEL")


def fresh(key=b"key", chain=TOOLCHAIN, size=8):
    """Bytes that only the cache can give twice."""
    return chain.build(key, os.urandom, size)


def test_each_part_of_the_key_counts(monkeypatch):
    found = [fresh(), fresh(b"other"), fresh(chain=TOOLCHAIN._replace(versions=(2,)))]
    for change in (
        lambda patch: patch.setenv("TEST_LEVEL", "3"),
        lambda patch: patch.setattr(toolchain, "_processor", lambda: "another"),
        lambda patch: patch.setattr(toolchain, "_SOURCES", toolchain._SOURCES[:-1]),
        lambda patch: patch.setattr(sys, "version", "3.99"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(toolchain, "_platform", toolchain._platform.__wrapped__)
            change(patch)
            found.append(fresh())
    assert len(set(found)) == len(found) and fresh() == found[0]


@pytest.mark.parametrize(
    "damage", [lambda old: b"", lambda old: old[:-1], lambda old: bytes([old[0] ^ 1]) + old[1:]]
)
def test_a_damaged_entry_is_made_anew(damage):
    first, (entry,) = fresh(), Store().entries()
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    assert first != fresh() == fresh()


def test_an_entry_under_another_s_name_is_not_used():
    made, (one, other) = {fresh(b"a"), fresh(b"b")}, Store().entries()
    one.path.replace(other.path)
    assert made.isdisjoint([fresh(b"a"), fresh(b"b")])


def test_the_folder_is_private_and_is_not_used_otherwise(disk_cache):
    first, folder = fresh(), Store().folder
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]
    folder.chmod(0o777)
    assert len({first, fresh(), fresh()}) == 3
    assert "others can write" in command("cache", check=False).stderr


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_time(code, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(code, os.strerror(code))

    old = fresh(b"old")
    for name in ["replace"] if code == errno.ENOSPC else ["open", "mkdir", "utime", "unlink"]:
        monkeypatch.setattr(os, name, refuse)
    assert fresh(b"old") == old and fresh() != fresh()
    assert len(Store().entries()) == 1 and not list(Store().folder.glob("*.draft"))


def test_past_its_limit_the_least_recently_used_go(monkeypatch):
    monkeypatch.setenv("GRAPHLIFT_CACHE_MB", "1")
    favourite, first = fresh(size=100_000), fresh(b"first", size=100_000)
    for at in range(30):
        for entry in Store().entries():  # The clock of a file system may be coarse.
            os.utime(entry.path, (entry.used - 10,) * 2)
        fresh(b"%d" % at, size=100_000)
        assert fresh() == favourite and sum(one.size for one in Store().entries()) <= 2**20
    assert fresh(b"first", size=100_000) != first
    assert fresh(b"large", size=2**21) != fresh(b"large") and fresh() == favourite


def test_a_bad_limit_is_refused(monkeypatch):
    monkeypatch.setenv("GRAPHLIFT_CACHE_MB", "1G")
    with pytest.raises(ValueError, match="GRAPHLIFT_CACHE_MB must be a whole number"):
        graphlift.compile(lambda: 1)


def racer(folder):
    text = f"""
import stepping, graphlift.extend
print(flush=True)
print(int(graphlift.extend.Toolchain("test", ()).build(b"", stepping.gated, {str(folder)!r})))
"""
    path = os.pathsep.join([str(Path(stepping.__file__).parent), *sys.path])
    env = os.environ | {"PYTHONPATH": path}
    process = subprocess.Popen([sys.executable, "-c", text], env=env, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def has_lock_open(process):
    with contextlib.suppress(FileNotFoundError):  # It has closed some other file.
        return any(
            x.readlink().suffix == ".lock" for x in Path(f"/proc/{process.pid}/fd").iterdir()
        )


@pytest.mark.parametrize("first_dies", [False, True])
def test_processes_that_race_on_an_entry_make_it_once(first_dies, tmp_path):
    first = racer(tmp_path)
    until(lambda: starters(tmp_path))
    others = [racer(tmp_path), racer(tmp_path)]
    until(lambda: all(map(has_lock_open, others)))
    if first_dies:
        first.send_signal(signal.SIGKILL)
        first.communicate()
    (tmp_path / "go").touch()
    (answer,) = {one.communicate()[0] for one in others + [first] * (not first_dies)}
    assert starters(tmp_path) == [first.pid, int(answer)][: 1 + first_dies]


def test_a_lock_that_is_never_released_costs_only_time(tmp_path, monkeypatch):
    stuck = racer(tmp_path)
    until(lambda: starters(tmp_path))
    monkeypatch.setattr("graphlift.limits.CACHE_LOCK_SECONDS", 0.1)
    assert Toolchain("test", ()).build(b"", bytes, 2) == b"\0\0"
    stuck.kill(), stuck.communicate()


def command(*arguments, check=True):
    line = [sys.executable, "-m", "graphlift", *arguments]
    return subprocess.run(line, check=check, capture_output=True, text=True)


def test_the_command_shows_and_clears_it(disk_cache):
    assert "0 files" in command("cache").stdout
    first, _ = fresh(size=2**20), fresh(b"other")
    (disk_cache / "notes.txt").write_text("not graphlift's")
    assert "  test: 2 files with 1.00 MB" in command("cache").stdout
    assert "Removed 2 files" in command("cache", "clear").stdout
    assert fresh() != first and (disk_cache / "notes.txt").exists()
