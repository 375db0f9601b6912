"""The cache may lose anything, and never gives what was not made for the key."""

import os
import random
import subprocess
import sys
from types import SimpleNamespace

import pytest

from cyclebed.inputs import cache


def never():
    raise AssertionError("made again")


def in_a_new_process(key, make=never):
    cache._recent.clear()
    return cache.cached(key, make)


def noise(seed, size_bytes=100_000):
    return random.Random(seed).randbytes(size_bytes)


@pytest.mark.parametrize("data", [b"", b"one\ntwo"])
def test_what_was_made_is_not_made_again(empty_cache, data):
    assert cache.cached("a", lambda: data) == in_a_new_process("a") == data
    assert cache.cached("b", lambda: b"other") == b"other"


def test_any_changed_or_missing_byte_is_noticed(empty_cache):
    cache.cached("a", lambda: b"old")
    (file,) = empty_cache.iterdir()
    whole = file.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            assert in_a_new_process("a", lambda: b"new") == b"new"
    assert in_a_new_process("a") == b"new"


def test_an_entry_under_anothers_name_is_not_taken(empty_cache):
    for key in "ab":
        cache.cached(key, key.encode)
    first, second = empty_cache.iterdir()
    swapped = {first: second.read_bytes(), second: first.read_bytes()}
    for file, entry in swapped.items():
        file.write_bytes(entry)
    assert [in_a_new_process(key, key.encode) for key in "ab"] == [b"a", b"b"]


def test_a_folder_that_cannot_be_made_leaves_the_memory(empty_cache):
    empty_cache.write_text("a file")
    assert cache.cached("a", lambda: b"a") == cache.cached("a", never) == b"a"


def test_a_read_only_folder_is_still_read(empty_cache, monkeypatch):
    def refuse(*_, **__):  # permissions would not stop root
        raise PermissionError

    cache.cached("a", lambda: b"a")
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(cache.tempfile, "mkstemp", refuse)
    assert (in_a_new_process("a"), in_a_new_process("b", lambda: b"b")) == (b"a", b"b")


def test_it_is_bounded_and_keeps_what_is_used_and_what_is_not_its_own(empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2_000_000)
    monkeypatch.setattr(cache, "MOST_BYTES_IN_MEMORY", 300_000)
    cache.cached("used", lambda: b"used")
    (used,) = empty_cache.iterdir()
    (notes := empty_cache / "notes.txt").write_text("mine")
    for n in range(50):
        for file in empty_cache.iterdir():  # a second passes
            os.utime(file, (0, file.stat().st_mtime - 1))
        cache.cached(str(n), lambda n=n: noise(n))
        assert sum(file.stat().st_size for file in empty_cache.iterdir()) <= 2_000_000
        assert sum(map(len, cache._recent.values())) <= 300_000
        cache._recent.pop(used.stem, None)
        assert cache.cached("used", never) == b"used"
    assert cache.cached("huge", lambda: noise(0, 3_000_000)) == noise(0, 3_000_000)
    assert in_a_new_process("49") == noise(49)
    assert notes.exists()


def test_processes_may_write_and_trim_at_once(empty_cache):
    program = """
from cyclebed.inputs import cache
cache.MOST_BYTES, cache.MOST_BYTES_IN_MEMORY = 1 << 20, 0
for n in range(500):
    data = b"%d" % (n * n % 97) * 1000
    assert cache.cached(repr(data), lambda: data) == data
"""
    writers = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]


@pytest.mark.parametrize(
    ("ours", "xdg", "folder"),
    [
        ("/a", "/b", "/a"),
        ("~/a", "/b", "/home/me/a"),
        ("", "/b", "/b/cyclebed"),
        ("", "", "/home/me/.cache/cyclebed"),
        ("off", "/b", "None"),
    ],
)
def test_where_it_is(monkeypatch, ours, xdg, folder):
    for name, value in {"CYCLEBED_CACHE": ours, "XDG_CACHE_HOME": xdg, "HOME": "/home/me"}.items():
        monkeypatch.setenv(name, value)
    assert str(cache.folder()) == folder


def test_the_digest_of_a_package_changes_with_any_of_its_modules(tmp_path):
    (file := tmp_path / "deep" / "module.py").parent.mkdir()
    package, digests = SimpleNamespace(__path__=[tmp_path]), set()
    for text in ("x = 1", "x = 2", "x = 1"):
        file.write_text(text)
        digests.add(cache.source_digest(package))
    assert len(digests) == 2
