"""A NeuronCore's compute engines, and what an instruction costs on each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from cyclebed.devices.neuron.instructions import (
    ITEM_BYTES,
    Form,
    GpSimd,
    Matmul,
    Scalar,
    Transpose,
    Vector,
)
from cyclebed.devices.spec import Spec
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.server import Server
from cyclebed.sim.units import SECOND

W = TypeVar("W")


@dataclass(slots=True)
class Port:
    """A way into a memory on which two engines take turns."""

    free_at: int = 0


class Engine(Server, Generic[W]):
    """Runs one instruction at a time."""

    kind: str

    def __init__(self, recorder: Recorder, core_name: str, spec: Spec, sbuf: Port, psum: Port):
        super().__init__(recorder, f"{core_name}/{self.kind}", self.kind)
        self._spec = spec
        self._sbuf, self._psum = sbuf, psum
        self._known: dict[object, tuple[int, list[Port]]] = {}

    def execute(self, work: W, dependent: bool) -> tuple[int, int]:
        """Begin an instruction as soon as its ports are free. Returns its start and end."""
        duration_ps, ports = self._cost(work, dependent)
        end = self.reserve(duration_ps, max(port.free_at for port in ports) if ports else 0)
        for port in ports:
            port.free_at = end
        return end - duration_ps, end

    def time_ps(self, work: W, dependent: bool = False) -> int:
        return round(self.cycles(work, dependent) * SECOND / self._spec[f"{self.kind}.clock"])

    def cycles(self, work: W, dependent: bool = False) -> float:
        raise NotImplementedError

    def _cost(self, work: W, dependent: bool) -> tuple[int, list[Port]]:
        key = type(work), work, dependent  # as tuples, a Matmul and a Transpose can be equal
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = self.time_ps(work, dependent), self._ports(work)
        return known

    def _ports(self, work: W) -> list[Port]:
        return []

    def _shared(self, *, sbuf: bool, psum: bool) -> list[Port]:
        ports = [self._sbuf] if sbuf and self._spec["sbuf.shared_port"] else []
        return [*ports, self._psum] if psum and self._spec["psum.shared_port"] else ports

    def _with_overhead(self, cycles: float, dependent: bool) -> float:
        spec, least = self._spec, self._spec[f"{self.kind}.min_cycles"]
        if dependent or cycles < least:
            return max(cycles, least) + spec["core.dependent_cycles"]
        return cycles + spec["core.access_cycles"] * spec["core.access_exposed"]


class TensorEngine(Engine[Matmul | Transpose]):
    """The systolic array. Loading the next stationary tile overlaps the multiply before it."""

    kind = "tensor"
    _warm = False
    _window_end = _window_busy_ps = 0

    def cycles(self, work: Matmul | Transpose, dependent: bool = False) -> float:
        # A transpose is a product in which the tile is stationary, and the identity moves.
        stationary, moving = (
            (work.m, work.n) if isinstance(work, Matmul) else (work.n, work.partitions)
        )
        each = max(min(self._spec["tensor.min_cycles"], stationary), moving)
        slowdown = self._spec["tensor.fp32_slowdown"] if work.dtype == "fp32" else 1
        return work.passes * each * slowdown

    def time_ps(self, work: Matmul | Transpose, dependent: bool = False) -> int:
        """Rounded for each pass, so that merged passes end exactly when single ones do."""
        return work.passes * super().time_ps(work._replace(passes=1))

    def execute(self, work: Matmul | Transpose, dependent: bool) -> tuple[int, int]:
        if not self._ramp_ps:
            return super().execute(work, False)
        duration_ps = self._ramped(self._cost(work, False)[0])
        end = self.reserve(duration_ps)
        return end - duration_ps, end

    def cool(self) -> None:
        """Forget the last burst: an execution starts cold."""
        self._window_end = self._window_busy_ps = 0

    @cached_property
    def _ramp_ps(self) -> int:
        return self._spec.whole("tensor.ramp_time")

    def _ramped(self, full_rate_ps: int) -> int:
        """How long the work takes, when each window runs slowly unless the last one was busy."""
        window_ps, now, left_ps = self._ramp_ps, self._clock.now, float(full_rate_ps)
        while left_ps >= 0.5:
            if now >= self._window_end:
                was_busy = self._window_busy_ps >= window_ps * self._spec["tensor.ramp_threshold"]
                self._warm = was_busy and now < self._window_end + window_ps
                self._window_end = (self._window_end if self._warm else now) + window_ps
                self._window_busy_ps = 0
            rate = 1.0 if self._warm else self._spec["tensor.ramp_rate"]
            step_ps = min(round(left_ps / rate), self._window_end - now) or 1
            now += step_ps
            self._window_busy_ps += step_ps
            left_ps -= step_ps * rate
        return now - self._clock.now


class VectorEngine(Engine[Vector]):
    kind = "vector"

    def cycles(self, work: Vector, dependent: bool = False) -> float:
        return self._with_overhead(work.n * self._cycles_each(work), dependent)

    def _cycles_each(self, work: Vector) -> float:
        spec, narrow = self._spec, ITEM_BYTES[work.dtype] == 2
        match work.form:
            case Form.STATISTICS:
                return 1
            case Form.SCAN:
                return spec["vector.scan_cycles"]
            case Form.RECIPROCAL:
                return spec["vector.reciprocal_cycles"]
            case Form.EXP:
                return 1 / spec["vector.exp_speedup"]
            case Form.REDUCE:
                return 1 / spec["vector.bf16_speedup"] if work.dtype == "bf16" else 1
        if work.psum:  # PSUM has a port of its own, so a second input is free
            return 1 / spec["vector.speedup_psum"] if narrow and work.form is Form.ONE_INPUT else 1
        if work.form is Form.ONE_INPUT:
            return 1 / spec["vector.speedup_16bit" if narrow else "vector.speedup_32bit"]
        packed = work.form is Form.ARITHMETIC and work.dtype == "bf16"
        return (
            2 / spec["vector.speedup_two_inputs"] / (spec["vector.bf16_speedup"] if packed else 1)
        )

    def _ports(self, work: Vector) -> list[Port]:
        return self._shared(sbuf=True, psum=work.psum)


class ScalarEngine(Engine[Scalar]):
    kind = "scalar"

    def cycles(self, work: Scalar, dependent: bool = False) -> float:
        speedup = self._spec["scalar.speedup_16bit"] if ITEM_BYTES[work.dtype] <= 2 else 1
        summing = self._spec["scalar.sum_cycles"] if work.sums else 0
        return self._with_overhead(work.n / speedup, dependent) + summing

    def _ports(self, work: Scalar) -> list[Port]:
        return self._shared(sbuf=False, psum=work.psum)


class GpSimdEngine(Engine[GpSimd]):
    kind = "gpsimd"

    def cycles(self, work: GpSimd, dependent: bool = False) -> float:
        return self._spec["gpsimd.start_cycles"] + work.n

    def time_ps(self, work: GpSimd, dependent: bool = False) -> int:
        return super().time_ps(work) if work.given_ps is None else work.given_ps

    def _ports(self, work: GpSimd) -> list[Port]:
        return self._shared(sbuf=True, psum=False)
