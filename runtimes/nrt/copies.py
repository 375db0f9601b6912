"""Requests that move a tensor's bytes. The bytes change when the copy ends, not when it starts."""

from collections.abc import Callable
from functools import partial

from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.nrt.constants import NRT_STATUS
from cyclebed.runtimes.nrt.handles import Region
from cyclebed.runtimes.nrt.queues import Finish, Request
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.runtimes.nrt.status import SUCCESS, host_storage, invalid
from cyclebed.runtimes.nrt.vnc import Vnc
from cyclebed.sim.clock import Action

Carrier = Callable[[Action], object]
"""Takes the time that a copy takes, then calls its argument."""


class Copy(Request):
    def __init__(self, regions: list[Region], carry: Carrier, apply: Action) -> None:
        self.regions = regions
        """The target first, if there is one."""
        self._carry = carry
        self._apply = apply
        self._aborted = False

    @property
    def vnc(self) -> Vnc | None:
        return next((region.vnc for region in self.regions if region.vnc), None)

    def start(self, finish: Finish) -> None:
        for region in self.regions:
            if region.tensor.allocation is None:
                reason = f"{region.tensor.what} was freed before the copy ran."
                raise Refusal(NRT_STATUS.NRT_INVALID_HANDLE, reason)

        def arrived() -> None:
            if not self._aborted:
                self._apply()
                finish(None)

        self._carry(arrived)

    def abort(self) -> None:
        self._aborted = True

    def run(self, runtime: Runtime) -> NRT_STATUS:
        """Copy now, on the calling thread: blocking calls do not use the tensor queues."""
        runtime.wait_for(self._carry, "its copy")
        self._apply()
        return SUCCESS


def write(runtime: Runtime, parts: list[tuple[Region, object]]) -> Copy:
    """From buffers into regions of one tensor."""
    buffers = [(region, host_storage(buffer, "buf", region.size)) for region, buffer in parts]

    def apply() -> None:
        for region, own in buffers:
            own.copy_to(0, region.storage, region.start, region.size)

    regions = [region for region, _ in parts]
    return Copy(regions, carrier(runtime, None, regions[0].vnc, _total(regions)), apply)


def read(runtime: Runtime, parts: list[tuple[Region, object]]) -> Copy:
    """From regions of one tensor into buffers."""
    buffers = [
        (region, host_storage(buffer, "buf", region.size, writable=True))
        for region, buffer in parts
    ]

    def apply() -> None:
        for region, own in buffers:
            region.storage.copy_to(region.start, own, 0, region.size)

    regions = [region for region, _ in parts]
    return Copy(regions, carrier(runtime, regions[0].vnc, None, _total(regions)), apply)


def between(runtime: Runtime, source: Region, target: Region) -> Copy:
    if source.vnc and target.vnc and source.vnc is not target.vnc:
        raise invalid(
            f"{source.tensor.what} is on core {source.vnc.index} and {target.tensor.what} on core "
            f"{target.vnc.index}, but a copy stays on one core."
        )
    apply = partial(source.storage.copy_to, source.start, target.storage, target.start, source.size)
    return Copy([target, source], carrier(runtime, source.vnc, target.vnc, source.size), apply)


def fill(runtime: Runtime, target: Region, value: int) -> Copy:
    carry = carrier(runtime, None, None, target.size)
    if target.vnc:
        carry = partial(target.vnc.core.copy, target.size, reads=False)
    return Copy(
        [target], carry, partial(target.storage.fill, target.start, target.size, value & 0xFF)
    )


def carrier(runtime: Runtime, source: Vnc | None, target: Vnc | None, size_bytes: int) -> Carrier:
    """The way between two memories, where None is the host's."""
    if target:
        return partial(target.core.copy if source else target.core.write, size_bytes)
    if source:
        return partial(source.core.read, size_bytes)
    cpu, clock = runtime.machine.cpu, runtime.machine.clock
    return lambda done: clock.at(cpu.cores.reserve(round(size_bytes * cpu.copy_ps_per_byte)), done)


def _total(regions: list[Region]) -> int:
    return sum(region.size for region in regions)
