"""Workspaces: real memory, in blocks that a thread keeps for its next request."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from cyclebed.devices.machine import Machine
from cyclebed.models.shapes import ceil_div
from cyclebed.runtimes.tvm.library import ThreadLocals
from cyclebed.runtimes.tvm.structs import kTempAllocaAlignment
from cyclebed.sim.storage import Storage
from cyclebed.sim.threads import current_thread

PAGE_BYTES = 4096

_SIZE = attrgetter("size_bytes")


def address_of(buffer: object) -> int:
    address: int = np.asarray(memoryview(buffer)).ctypes.data  # type: ignore[arg-type]
    return address


@dataclass(eq=False)
class Block:
    size_bytes: int

    def __post_init__(self) -> None:
        padded = Storage(self.size_bytes + kTempAllocaAlignment).expose()
        offset = -address_of(padded) % kTempAllocaAlignment
        self.view = padded[offset : offset + self.size_bytes]
        self.address = address_of(self.view)


class WorkspacePool:
    """The blocks of one thread on one device. They are never split or merged."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._free: list[Block] = []
        self._in_use: dict[int, Block] = {}

    def allocate(self, size_bytes: int) -> memoryview:
        """Raises OutOfMemory if the host has no room for a new block."""
        pages = max(ceil_div(size_bytes, PAGE_BYTES), 1)
        fitting = [block for block in self._free if block.size_bytes >= pages * PAGE_BYTES]
        if fitting:
            block = min(reversed(fitting), key=_SIZE)  # of equals, the one freed last
            self._free.remove(block)
            self._in_use[block.address] = block
        else:
            block = self._grow(pages)
        return block.view[: size_bytes or PAGE_BYTES]

    def free(self, address: int) -> bool:
        """Keep that block for later. False if it is none of those in use."""
        block = self._in_use.pop(address, None)
        if block:
            self._free.append(block)
        return block is not None

    def close(self) -> None:
        self._machine.cpu.memory.give_back(sum(map(_SIZE, [*self._free, *self._in_use.values()])))

    def _grow(self, pages: int) -> Block:
        cpu, spec = self._machine.cpu, self._machine.spec
        if self._free:
            self._free.remove(largest := max(self._free, key=_SIZE))
            cpu.memory.give_back(largest.size_bytes)
        cpu.memory.take(pages * PAGE_BYTES, "A workspace")
        block = Block(pages * PAGE_BYTES)
        self._in_use[block.address] = block
        cpu.work(current_thread(), round(spec["tvm.allocation"] + pages * spec["tvm.page_fault"]))
        return block


class WorkspacePools(dict[int, WorkspacePool]):
    """A thread's pools by device id, each made when first used."""

    def __init__(self, local: ThreadLocals) -> None:
        self._local = local

    def __missing__(self, device_id: int) -> WorkspacePool:
        pool = self[device_id] = WorkspacePool(self._local.machine)
        self._local.clean_up.callback(pool.close)
        return pool
