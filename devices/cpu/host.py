"""The host's CPU cores and memory."""

from functools import cached_property

from cyclebed.devices import readers
from cyclebed.devices.capacity import Capacity
from cyclebed.devices.spec import Spec
from cyclebed.sim.link import Link
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.server import Server
from cyclebed.sim.threads import HostThread, Waiter
from cyclebed.sim.units import SECOND

FIGURES: dict[str, readers.Reader] = {
    "cpu.architecture": readers.choice("x86-64", "aarch64", "armv7"),
    "cpu.cores": readers.count,
    "cpu.clock": readers.frequency,
    "cpu.flops_per_cycle": readers.factor,
    "cpu.copy_bandwidth": readers.bandwidth,
    "memory.capacity": readers.size,
    "memory.bandwidth": readers.bandwidth,
    "os.call": readers.positive_time,
    "os.wake_up": readers.time,
    "tvm.call": readers.positive_time,
    "tvm.count_cpus": readers.time,
    "tvm.thread_start": readers.time,
    "tvm.hand_off": readers.time,
    "tvm.poll": readers.time,
    "tvm.wake_up": readers.time,
    "tvm.barrier_read": readers.time,
    "tvm.allocation": readers.time,
    "tvm.page_fault": readers.time,
}

_SLICES = 8


class HostCpu:
    def __init__(self, machine_name: str, spec: Spec, recorder: Recorder) -> None:
        self._name = machine_name
        self._spec = spec
        self._recorder = recorder
        self.cores = Server(recorder, f"{machine_name}/cpu", "cpu", spec.whole("cpu.cores"))

    @cached_property
    def memory(self) -> Capacity:
        name, size_bytes = f"{self._name}/memory", self._spec.whole("memory.capacity")
        return Capacity("host memory", self._recorder.memory(name, "memory", size_bytes))

    @cached_property
    def copy_ps_per_byte(self) -> float:
        """What one core takes to copy between buffers."""
        return SECOND / self._spec["cpu.copy_bandwidth"]

    def compute_ps(self, cycles: float, flops: float) -> int:
        if flops:
            cycles += flops / self._spec["cpu.flops_per_cycle"]
        return round(cycles * SECOND / self._spec["cpu.clock"]) if cycles else 0

    def work(self, thread: HostThread, compute_ps: int, size_bytes: float = 0) -> None:
        """Hold a core until both the computing and its memory traffic are done."""
        start_ps = thread.clock.now
        if size_bytes:
            alone_ps = max(compute_ps, round(size_bytes * SECOND / self.bus.bytes_per_s), 1)
            self._stream(thread, alone_ps, size_bytes)
        else:
            alone_ps = compute_ps
            thread.sleep_until(self.cores.reserve(compute_ps), "its work on a CPU core")
        thread.worked_ps += alone_ps
        thread.held_up_ps += thread.clock.now - start_ps - alone_ps

    def _stream(self, thread: HostThread, alone_ps: int, size_bytes: float) -> None:
        # Its length depends on the neighbours, so the core is taken a slice at a time: first for
        # the least that the job can take, then for a part of what the bytes still have to go. All
        # of it would be too much if they sped up, and could not be given back with others in line.
        clock, bus = thread.clock, self.bus
        max_bytes_per_s = size_bytes * SECOND / alone_ps
        end_ps = self.cores.reserve(alone_ps)
        thread.sleep_until(end_ps - alone_ps, "a CPU core")
        moved = Waiter(thread)
        transfer = bus.transfer(size_bytes, moved.wake, max_bytes_per_s)
        thread.sleep_until(end_ps, "its work on a CPU core")
        while not moved.woken and (left_ps := transfer.end_ps - clock.now) > 0:
            slice_ps = min(left_ps, max(alone_ps, left_ps // _SLICES))
            end_ps, moved = self.cores.reserve(slice_ps), Waiter(thread)
            if end_ps - slice_ps > clock.now:  # others come first, and no core means no traffic
                bus.abort(transfer)
                thread.sleep_until(end_ps - slice_ps, "a CPU core")
                transfer = bus.transfer(transfer.left_bytes, moved.wake, max_bytes_per_s)
            transfer.done = moved.wake
            moved.wait("host memory", end_ps - clock.now)
            self.cores.give_back(end_ps)

    @cached_property
    def bus(self) -> Link:
        """The bandwidth of host memory."""
        name = f"{self._name}/memory"
        return Link(self._recorder, name, "memory", self._spec["memory.bandwidth"])
