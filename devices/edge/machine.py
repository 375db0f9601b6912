"""A camera or an edge board. It runs steps; who may run one when is the service's affair."""

from collections.abc import Sequence
from functools import cached_property

from cyclebed.devices.edge.backends import backends_of
from cyclebed.devices.edge.steps import Step
from cyclebed.devices.health import Health
from cyclebed.devices.machine import Detail, Machine
from cyclebed.devices.spec import Spec
from cyclebed.sim.clock import Action
from cyclebed.sim.meter import Meter
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND


class EdgeMachine(Machine):
    def __init__(self, name: str, spec: Spec, recorder: Recorder, detail: Detail) -> None:
        super().__init__(name, spec, recorder, detail)
        self.backends = backends_of(spec)
        self.accelerators = spec.whole("accelerators")
        self.npu_holds: list[object] = [None] * self.accelerators
        """The network whose weights are on each NPU."""
        self.cores_contended = False
        """Whether work has had to wait for a core. It then gets its turn between others' layers."""
        self._npu_health = Health()
        self._peak_rates: dict[object, float] = {}
        self._dram_contended = detail == "tile"

    def parts(self) -> dict[str, Health]:
        return {"npu": self._npu_health}

    def health_of(self, unit: str) -> Health:
        return self._npu_health if unit == "npu" else self.health

    def expect(self, runner: object, steps: Sequence[Step], copies: int) -> None:
        """Hear what `runner` may run. DRAM that cannot be saturated need only be metered."""
        rates = (copies * x.traffic_bytes * SECOND / x.time_ps for x in steps if x.time_ps)
        self._peak_rates[runner] = max([self._peak_rates.get(runner, 0), *rates])
        self._dram_contended |= sum(self._peak_rates.values()) > self.cpu.bus.bytes_per_s

    def take_core(self, time_ps: int) -> int:
        """Hold the next free core for that long. Returns when that ends."""
        end_ps = self.cpu.cores.reserve(time_ps)
        if end_ps - time_ps > self.clock.now:
            self.cores_contended = True
        return end_ps

    def run(self, step: Step, done: Action) -> None:
        """Start a step. All units but the CPU's cores must be free."""
        if (slowdown := (self._npu_health if step.unit == "npu" else self.health).slowdown) != 1:
            step = step._replace(time_ps=round(step.time_ps * slowdown))
        unit, name, time_ps, traffic_bytes, _, _ = step
        clock = self.clock
        end_ps = self.take_core(time_ps) if unit == "cpu" else clock.now + time_ps
        start_ps = end_ps - time_ps
        if traffic_bytes and self._dram_contended:
            clock.at(start_ps, lambda: self._run_beside_others(step, done))
            return
        if traffic_bytes:
            self.cpu.bus.meter.add(start_ps, end_ps, traffic_bytes)
        if unit != "cpu":
            self._record(step, start_ps, end_ps)
        elif self.recorder.tracing:
            self.recorder.span(self.cpu.cores.name, name, start_ps, end_ps)
        clock.at(end_ps, done)

    def _run_beside_others(self, step: Step, done: Action) -> None:
        start_ps = self.clock.now

        def passed() -> None:
            if step.unit == "cpu":
                self.cpu.cores.reserve(max(self.clock.now - start_ps - step.time_ps, 0))
                self.recorder.span(self.cpu.cores.name, step.name, start_ps, self.clock.now)
            else:
                self._record(step, start_ps, self.clock.now)
            done()

        self.cpu.bus.transfer(
            step.traffic_bytes, passed, step.traffic_bytes * SECOND / step.time_ps
        )

    def _record(self, step: Step, start_ps: int, end_ps: int) -> None:
        if self.recorder.tracing:
            self.recorder.span(f"{self.name}/{step.unit}", step.name, start_ps, end_ps)
        if step.unit != "npu":
            name = f"{self.name}/{step.unit}"
            self.recorder.meter(name, step.unit).add(start_ps, end_ps, end_ps - start_ps)
            return
        whole, array, vector, link = self._npu_meters
        whole.add(start_ps, end_ps, end_ps - start_ps)
        array.add(start_ps, end_ps, step.mac_ps)
        if step.vector_ps:
            vector.add(start_ps, end_ps, step.vector_ps)
        link.add(start_ps, end_ps, step.traffic_bytes)

    @cached_property
    def _npu_meters(self) -> tuple[Meter, Meter, Meter, Meter]:
        meter, name, peek = self.recorder.meter, f"{self.name}/npu", self.spec.peek
        roof = {
            "macs_per_s": peek("npu.rows") * peek("npu.columns") * peek("npu.clock"),
            "bytes_per_s": min(peek("npu.bandwidth"), peek("memory.bandwidth")),
        }
        self.recorder.network(name, "npu", lambda: {"roof": roof})
        count = self.accelerators
        return (
            meter(name, "npu", count),
            meter(f"{name}/mac", "mac", count),
            meter(f"{name}/vector", "npu_vector", count),
            meter(f"{name}/link", "npu_link", count * self.spec["npu.bandwidth"] / SECOND),
        )
