"""The one table of handles, and what each runtime makes of it."""

from enum import IntEnum

import pytest

from cyclebed import Ref
from cyclebed.runtimes import larod
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.handles import Handle, HandleTable
from tests.runtimes.camera import camera, fails, out, params

Status = IntEnum("Status", ["NULL", "STALE"])


class Counted(Handle):
    what = "a thing"
    releases = 0

    def release(self):
        self.releases += 1


def table():
    return HandleTable(null=Status.NULL, stale=Status.STALE, freed="closed")


def refusal(handles, handle):
    with pytest.raises(Refusal) as caught:
        handles.live(handle, "it")
    return caught.value.status, caught.value.reason


def test_a_null_a_foreign_and_a_freed_handle_are_told_apart():
    mine, theirs = table(), table()
    handle = mine.keep(Counted())
    assert mine.live(handle, "it") is handle
    assert refusal(mine, None) == (Status.NULL, "it is None.")
    assert refusal(theirs, handle) == (
        Status.STALE,
        "it is a thing, which belongs to another process.",
    )
    mine.free(handle)
    assert refusal(mine, handle) == (Status.STALE, "it is a thing, which has been closed.")


def test_each_handle_is_released_once_unless_it_was_forgotten():
    handles = table()
    early, late, forgotten = (handles.keep(Counted()) for _ in range(3))
    handles.free(early)
    handles.forget(forgotten)
    handles.free_all()
    handles.free_all()
    assert (early.releases, late.releases, forgotten.releases) == (1, 1, 0)
    assert early.is_freed is late.is_freed is forgotten.is_freed is True


def test_larod_ties_a_connection_to_its_process_but_not_a_map():
    def child(conn, given):
        assert out(larod.larodMapGetInt, given, "one") == 1
        fails(larod.larodGetNumSessions, conn, Ref(), code=-6, saying="another process")
        return out(larod.larodConnect), params(two=2)

    with camera() as cam:
        closed, made = cam.bed.join(cam.bed.spawn_process(child, cam.conn, params(one=1)))
        fails(larod.larodGetNumSessions, closed, Ref(), code=-6, saying="closed")
        assert out(larod.larodMapGetInt, made, "two") == 2
        assert out(larod.larodGetNumSessions, cam.conn) == 1
