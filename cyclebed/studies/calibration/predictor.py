"""Simulating a row as it was measured. A fit does so many times, so little is done twice."""

from collections import defaultdict
from collections.abc import Callable
from copy import copy
from functools import partial
from logging import LogRecord
from statistics import fmean, median
from typing import Any, Self, TypeVar, cast

from cyclebed import kernels
from cyclebed import scenario as scenarios
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.multicore.llm_server import LlmServer
from cyclebed.devices.neuron.multicore.sharded_decoder import Build, ShardedDecoder
from cyclebed.devices.neuron.multicore.step_cost import Compute
from cyclebed.devices.neuron.schema import check_neuron
from cyclebed.devices.spec import Spec
from cyclebed.models import decoders
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import logger
from cyclebed.sim.requests import Outcome, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import MS, SECOND
from cyclebed.studies.calibration import cards, serving
from cyclebed.studies.calibration.measurement import (
    CardTest,
    ClosedLoop,
    Generation,
    KernelRun,
    Measurement,
    Served,
    at,
)
from cyclebed.workloads.backends.backend import Compiled
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.inference import Inference

T = TypeVar("T")

_ROUNDS = 9  # of calls by every thread. Only the middle third is steady, and counted


class _Memo:
    """Results, each of which holds for any machine that agrees on the figures that it read."""

    def __init__(self) -> None:
        self._made: defaultdict[str, list[tuple[Spec, Any]]] = defaultdict(list)

    def get(self, what: object, spec: Spec, make: Callable[[Spec], T]) -> T:
        known = self._made[repr((what, spec.family))]
        found = next((entry for entry in known if _agree(entry[0], spec)), None)
        if found is None:
            own = spec.copy()
            known.append(found := (own, make(own)))
        spec.use(*found[0].used)
        return cast(T, found[1])


def _agree(used_by: Spec, other: Spec) -> bool:
    return all(used_by.figures[key].value == other.figures[key].value for key in used_by.used)


class Predictor:
    """Inside its `with` block, warnings are gathered once each in place of being logged."""

    def __init__(self, on_simulating: Callable[[str], object] = str) -> None:
        self.warnings: list[str] = []
        self._memo, self._on_simulating = _Memo(), on_simulating

    def __enter__(self) -> Self:
        logger.addFilter(self._gather)
        return self

    def __exit__(self, *exception: object) -> None:
        logger.removeFilter(self._gather)

    def _gather(self, record: LogRecord) -> bool:
        if record.getMessage() not in self.warnings:
            self.warnings.append(record.getMessage())
        return False

    def predict(self, row: Measurement, spec: Spec | None = None) -> dict[str, float]:
        """What each of the row's columns would hold, on its own machine or on `spec`."""

        def simulate(spec: Spec) -> dict[str, float]:
            match row.experiment:
                case ClosedLoop() as loop:
                    return self._closed_loop(loop, row.machine, spec)
                case Generation() as generation:
                    return self._generation(generation, spec)
                case KernelRun() as run:
                    return self._kernel(run, spec)
                case CardTest() as test:
                    return {"value": cards.simulate(test, spec)}
                case Served() as served:
                    make = partial(serving.table_of, served, row.machine)
                    table, machines = self._memo.get(("table", served, row.machine), spec, make)
                    return serving.simulate(served, table, machines, spec)

        self._on_simulating(row.id)
        with at(row.where):
            figures = self._memo.get((row.experiment, row.machine), spec or row.spec, simulate)
        return {metric: figures[metric] for metric in row.measured}

    def _closed_loop(self, loop: ClosedLoop, machine: str, spec: Spec) -> dict[str, float]:
        simulation = Simulation(0)
        table = self._memo.get(("table", loop, machine), spec, lambda _: _table(loop, machine))
        group = Group("machine", spec, 1, simulation, "request")
        table.start(
            "row", group, simulation, None if loop.is_staged else self._compiled(loop, table, spec)
        )
        calls_ps = []

        def note(outcome: Outcome) -> None:
            requests, _, status, marks_ps, reason = outcome
            if status is not Status.COMPLETED:
                raise InputError(f"a call fails in the simulation: {reason}.")
            calls_ps.append(marks_ps[-1] - requests[0].arrival_ps)

        simulation.recorder.requests["row"].on_end.append(note)
        simulation.scheduler.run()
        steady_ps = calls_ps[len(calls_ps) // 3 : -len(calls_ps) // 3]
        tokens = loop.workload.get("output_tokens") or 1
        return {
            "throughput": loop.threads
            * table.batch
            * tokens
            * SECOND
            / fmean(steady_ps),  # Little's law
            "tpot_ms": fmean(steady_ps) / tokens / MS,  # as such rows have it: encoder included
            "latency_ms": fmean(steady_ps) / MS,
            "latency_p50_ms": median(steady_ps) / MS,
            "latency_p99_ms": max(steady_ps) / MS,
        }

    def _compiled(self, loop: ClosedLoop, table: Inference, spec: Spec) -> Compiled:
        length = loop.workload["seq_len"]
        compiled = self._memo.get(loop.workload, spec, lambda own: table.compile(own, length))
        if isinstance(compiled, Executable):
            compiled = copy(compiled)
            compiled.spec = spec
        return compiled

    def _generation(self, run: Generation, spec: Spec) -> dict[str, float]:
        model = _Decoder(run, spec, self._memo)
        if not model.fits(run.batch, max(run.prefill_bucket, run.decode_bucket)):
            logger.warning(
                f"{model.decoder.name} at batch {run.batch} does not fit {spec.name} with "
                f"tp = {run.tp}, going by the simulator. Check tp_degree and weight_dtype."
            )
        ttft_ps = model.prefill(run.batch, run.prefill_bucket).duration_ps
        tpot_ps = model.decode(run.batch, run.decode_bucket).duration_ps
        whole_ps = ttft_ps + (run.output_tokens - 1) * tpot_ps
        return _figures(whole_ps, run.batch * run.output_tokens) | {
            "ttft_ms": ttft_ps / MS,
            "tpot_ms": tpot_ps / MS,
        }

    def _kernel(self, run: KernelRun, spec: Spec) -> dict[str, float]:
        return _figures(kernels.device_time_ps(run.address, spec, **run.sizes), 1)


class _Decoder(ShardedDecoder):
    """One whose graphs are not mapped again when only the host or the links have changed."""

    def __init__(self, run: Generation, spec: Spec, memo: _Memo) -> None:
        options = run.tp, run.lnc, run.dtype, run.weight_dtype
        decoder = memo.get(run.model, spec, lambda _: decoders.load(run.model))
        check_neuron(spec)
        kernels = LlmServer(spec, None).lone_call(decoder)
        super().__init__(decoder, spec, *options, compilation=kernels)
        self._model, self._memo = run.model, memo

    def _compute(
        self,
        build: Build,
        sizes: tuple[object, ...],
        times: float,
        stored_bits: float | None = None,
        *,
        flash: bool = False,
    ) -> Compute:
        def mapped(spec: Spec) -> Executable:
            plain = self.on(spec)
            executable = plain._compute(build, sizes, times, stored_bits, flash=flash).executable
            _ = executable.duration_ps  # now, so that the figures that it reads are known
            return executable

        what = self._model, self.options, build, sizes, flash
        return Compute(self._memo.get(what, self.spec, mapped), times)


def _table(loop: ClosedLoop, machine: str) -> Inference:
    clients = loop.workload["batch"] * loop.threads
    workload = {
        **loop.workload,
        "kind": "inference",
        "cores": f"0-{loop.cores - 1}" if loop.cores > 1 else 0,
        "workers_per_core": loop.workers_per_core,
        "arrivals": {"kind": "closed", "clients": clients, "count": _ROUNDS * clients},
    }
    scenario = {"machines": {"machine": {"type": machine}}, "workloads": {"row": workload}}
    try:
        return cast(Inference, scenarios.load(scenario).workloads["row"])
    except InputError as error:
        raise InputError(str(error).replace("workloads.row.", "")) from None


def _figures(time_ps: int, samples: int) -> dict[str, float]:
    """Of work that is done one piece after another."""
    latencies = dict.fromkeys(("latency_ms", "latency_p50_ms", "latency_p99_ms"), time_ps / MS)
    return latencies | {"throughput": samples * SECOND / time_ps}
