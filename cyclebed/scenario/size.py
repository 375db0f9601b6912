"""Holding a scenario against the limits before it runs.

The estimates lean low where the scenario does not say, so that nothing feasible is refused.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from cyclebed.devices.fpga import images
from cyclebed.devices.fpga.video import Format
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.hbm import HbmStack
from cyclebed.devices.neuron.kernel.source import is_kernel
from cyclebed.devices.spec import Spec
from cyclebed.scenario.tables import Scenario
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import RATE, SECOND, ticks
from cyclebed.workloads.arrivals import times
from cyclebed.workloads.arrivals.tables import After, Closed, Open, Profiled
from cyclebed.workloads.camera import CameraTable
from cyclebed.workloads.distributions import Spread, mean_ps
from cyclebed.workloads.fpga_kernel import KernelTable
from cyclebed.workloads.inference import InferenceTable
from cyclebed.workloads.model_tables import TimedModel
from cyclebed.workloads.transcode.table import TranscodeTable

_UNKNOWN_SERVICE_PS = SECOND
_FEW_EXECUTIONS = 100  # not worth mapping a network for, only to count its instructions
_LOOKS = 30  # of an autoscaler, in each interval


def excesses(scenario: Scenario, specs: Mapping[str, Spec]) -> list[str]:
    """A sentence for each limit that is passed."""
    size, faults = _Size(scenario, specs), []
    for limit, amount, key in size.counts():
        try:
            limit.check(amount, key)
        except limits.OverLimit as error:
            faults.append(str(error))
    if faults:
        return faults
    events = dict(size.events())
    mend = "Shorten the duration or lower the load."
    if scenario.detail == "tile":
        mend = 'At detail = "tile" each instruction or frame is one: use "request", or a short run.'
    try:
        total = sum(events.values()) * scenario.replications
        limits.EVENTS.check(total, max(events, key=events.__getitem__), mend)
    except limits.OverLimit as error:
        return [str(error)]
    return []


class _Size:
    def __init__(self, scenario: Scenario, specs: Mapping[str, Spec]) -> None:
        self._scenario, self._specs = scenario, specs
        self._duration_s = ticks(scenario.duration) / SECOND if scenario.duration else math.inf

    def counts(self) -> Iterator[tuple[limits.Limit, float, str]]:
        scenario = self._scenario
        yield limits.REPLICATIONS, scenario.replications, "replications"
        name, largest = max(scenario.machines.items(), key=lambda group: group[1].most)
        key = f"machines.{name}.{'autoscale.max' if largest.autoscale else 'count'}"
        yield limits.MACHINES, sum(group.most for group in scenario.machines.values()), key
        for name, table in scenario.workloads.items():
            at, arrivals = f"workloads.{name}", getattr(table, "arrivals", None)
            yield limits.WORKERS, self._workers(name), at
            if isinstance(table, CameraTable):
                yield limits.STREAMS, table.streams * self._machines(name), f"{at}.streams"
                yield limits.STREAMS, table.buffers, f"{at}.buffers"
            if (
                isinstance(table, TranscodeTable)
                and table.steady_start
                and isinstance(arrivals, Open)
            ):
                running = RATE.parse(arrivals.rate) * mean_ps(table.session or "0 s") / SECOND
                yield limits.CLIENTS, running, f"{at}.steady_start"
            if isinstance(arrivals, Closed):
                yield limits.CLIENTS, arrivals.clients, f"{at}.arrivals.clients"
            if isinstance(arrivals, Profiled) and arrivals.values == "concurrent":
                peak = self._curve(arrivals).levels.max(initial=0)
                yield limits.CLIENTS, peak, f"{at}.arrivals"
            if isinstance(arrivals, After):
                fan_out = arrivals.fan_out
                most = fan_out.quantile(0.99) if isinstance(fan_out, Spread) else fan_out
                yield limits.FAN_OUT, most, f"{at}.arrivals.fan_out"

    def events(self) -> Iterator[tuple[str, float]]:
        """Of one replication, by the key that causes them."""
        scenario = self._scenario
        requests: dict[str, float] = {}
        for name in scenario.in_order():
            requests[name] = self._requests(name, requests)
            yield f"workloads.{name}", requests[name] * self._events_each(name, requests[name])
        for name, group in scenario.machines.items():
            if group.autoscale and scenario.duration:
                looks = _LOOKS * ticks(scenario.duration) / max(ticks(group.autoscale.interval), 1)
                yield f"machines.{name}.autoscale.interval", looks

    def _requests(self, name: str, earlier: Mapping[str, float]) -> float:
        """A trace's are left to the limit on its rows, and a script's cannot be known."""
        table = self._scenario.workloads[name]
        if isinstance(table, CameraTable):
            return table.fps * table.streams * self._machines(name) * self._duration_s
        match arrivals := getattr(table, "arrivals", None):
            case Open():
                return min(RATE.parse(arrivals.rate) * self._duration_s, arrivals.count or math.inf)
            case Closed():
                per_s = self._closed_per_s(name, arrivals.clients, mean_ps(arrivals.think))
                return min(per_s * self._duration_s, arrivals.count or math.inf)
            case Profiled():
                curve = self._curve(arrivals)
                edges_s = (curve.edges_ps / SECOND).clip(max=self._duration_s)
                area = float(curve.levels @ (edges_s[1:] - edges_s[:-1]))
                is_rate = arrivals.values != "concurrent"
                return area if is_rate else area * self._closed_per_s(name, 1, 0)
            case After():
                fan_out = arrivals.fan_out
                joined = self._scenario.before(arrivals.workload) if arrivals.join else None
                parents = earlier[joined or arrivals.workload]
                return parents * (fan_out.average if isinstance(fan_out, Spread) else fan_out)
        return 0

    def _closed_per_s(self, name: str, clients: int, think_ps: float) -> float:
        table = self._scenario.workloads[name]
        service_ps: float = _UNKNOWN_SERVICE_PS
        most_per_s = math.inf
        if isinstance(table, TranscodeTable):
            service_ps = mean_ps(table.session or "0 s")
        elif isinstance(table, InferenceTable):
            if isinstance(table.model, TimedModel):
                service_ps = ticks(table.model.service_time)
            elif self._duration_s < math.inf and (executable := self._tiled(name)):
                service_ps = executable.duration_ps
            # More clients than the cores can serve only wait.
            most_per_s = self._cores(name) * table.batch * SECOND / max(service_ps, 1)
        return min(clients * SECOND / max(service_ps + think_ps, 1), most_per_s)

    def _events_each(self, name: str, requests: float) -> float:
        table = self._scenario.workloads[name]
        if isinstance(table, TranscodeTable) and self._scenario.detail == "tile":
            frames_per_s = min(
                sum(Format.parse(video).fps for video in (ladder.input, *(ladder.outputs or ())))
                for ladder in table.ladders
            )
            return max(
                1, frames_per_s * min(mean_ps(table.session or "0 s") / SECOND, self._duration_s)
            )
        if isinstance(table, InferenceTable) and requests > _FEW_EXECUTIONS:
            executable = self._tiled(name)
            return max(1, len(executable.solo.rows) / table.batch) if executable else 1
        return 1

    def _tiled(self, name: str) -> Executable | None:
        """The network, if it runs instruction by instruction. The run reuses this mapping."""
        table, spec = self._scenario.workloads[name], self._spec(name)
        if self._scenario.detail != "tile" or spec.family != "neuron":
            return None
        if not isinstance(table, InferenceTable) or isinstance(table.model, TimedModel):
            return None
        if is_kernel(table.model):  # its file is code, which only the run itself executes
            return None
        # Cores that cannot slow each other replay one execution, whatever the detail.
        if not HbmStack(Simulation(0).recorder, "", 0, spec.copy()).can_saturate:
            return None
        length = min(table.buckets) if table.buckets else table.seq_len
        with suppress(InputError):  # which the run reports, in its place
            compiled = table.compile(spec.copy(), length if isinstance(length, int) else None)
            if isinstance(compiled, Executable) and compiled.constant_bytes < spec["hbm.capacity"]:
                return compiled
        return None

    def _curve(self, arrivals: Profiled) -> times.Curve:
        duration = self._scenario.duration
        try:
            return times.Curve.of(arrivals, ticks(duration) if duration else None)
        except InputError:  # which the run reports, in its place
            return times.Curve(np.zeros(1), np.zeros(0), {})

    def _workers(self, name: str) -> int:
        table = self._scenario.workloads[name]
        if isinstance(table, KernelTable):
            with suppress(InputError):  # which the run reports, in its place
                cus = table.cus or len(images.read_xclbin(Path(table.xclbin)).cus)
                return self._cores(name) * cus * table.workers_per_cu
        return self._cores(name) * int(getattr(table, "workers_per_core", 0))

    def _cores(self, name: str) -> int:
        spec = self._spec(name)
        keys = {"neuron": ("chips", "chip.cores"), "cpu": ("cpu.cores",), "fpga": ("devices",)}
        return self._machines(name) * round(math.prod(map(spec.peek, keys.get(spec.family, ()))))

    def _machines(self, name: str) -> int:
        return self._scenario.machines[self._scenario.group_of(name)].most

    def _spec(self, name: str) -> Spec:
        return self._specs[self._scenario.group_of(name)]
