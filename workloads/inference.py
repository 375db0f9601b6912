"""The `inference` workload: a model, served in batches by the backend of its machines."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from cyclebed.devices.neuron.kernel.source import load, split
from cyclebed.devices.spec import Spec
from cyclebed.models.architectures import architecture_of
from cyclebed.models.shapes import Sizes
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Request
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import SECOND, ticks
from cyclebed.workloads import staged
from cyclebed.workloads.arrivals.tables import Kind, Open, Profiled, Replayed
from cyclebed.workloads.arrivals.times import Replay
from cyclebed.workloads.backends import backend_of
from cyclebed.workloads.backends.backend import Backend, Compiled, CompileOptions, Deployment
from cyclebed.workloads.backends.workers import TimedWorker
from cyclebed.workloads.distributions import (
    COVERED,
    CountSpread,
    draws,
    fitted_buckets,
    sample,
)
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.inference_table import InferenceTable
from cyclebed.workloads.model_tables import (
    CoarseModel,
    TimedModel,
    files_of,
    is_tile_kernel,
    source,
)
from cyclebed.workloads.serving.dispatcher import Dispatcher
from cyclebed.workloads.workload import ExpectedSize, Scale

_LENGTHS = ("seq_len", "input_tokens")  # in a trace
_SHORTEST_BUCKET = 32


class Inference(InferenceTable):
    """Calls of one model, in batches."""

    def start(
        self, name: str, group: Group, simulation: Simulation, compiled: Compiled | None = None
    ) -> None:
        """Load a copy of the model on each core. `compiled` is the model, if compiled already."""
        if stages := self.stages_on(group.spec):
            stages.start(name, group, simulation)
            return
        backend, timed = backend_of(group.spec), isinstance(self.model, TimedModel)
        varies = not timed and bool(self.buckets or isinstance(self.seq_len, CountSpread))
        by_length = _compile_buckets(self, group.spec) if varies else {}
        log = simulation.recorder.request_log(name, TimedWorker.STAGES if timed else backend.STAGES)
        log.columns = ("seq_len", "bucket") if varies else ()
        dispatcher = Dispatcher(
            self,
            log,
            group,
            simulation,
            batch=self.batch,
            max_wait_ps=ticks(self.max_wait),
            screen=_Padder(name, self, list(by_length), simulation) if varies else None,
            needs=_LENGTHS if varies and self.seq_len is None else (),
        )
        placement = self.workers_per_core, self.cores, self.lnc
        where = Deployment(name, group, dispatcher.served, *placement, _is_random(self.arrivals))
        with as_input_error():
            if isinstance(self.model, TimedModel):
                times_ps = self.model.times_ps(simulation.streams, f"{name}/service")
                dispatcher.add(backend.timed_replicas(where, times_ps))
            elif varies:
                dispatcher.add(backend.padding_replicas(where, by_length))
            else:
                compiled = compiled or self.compile(group.spec, self._shortest)
                dispatcher.add(backend.replicas(where, compiled))

    def stages_on(self, spec: Spec) -> staged.StagedDeployment | None:
        """None for a model of one pass."""
        family = self.staged_family
        for key in chain(*staged.KEYS.values()):
            if getattr(self, key) is not None and key not in staged.KEYS.get(family or "", ()):
                kind = "an encoder-decoder" if key in staged.KEYS["encdec"] else "a diffusion model"
                raise InputError(f"{key} is for {kind}, which this model is not.")
        return staged.StagedDeployment(self, spec) if family else None

    @property
    def staged_family(self) -> str | None:
        is_named = isinstance(self.model, str) and not is_tile_kernel(self.model)
        return staged.family_of(self.model) if is_named or isinstance(self.model, list) else None

    def compile(self, spec: Spec, seq_len: int | None, *, merge: bool = True) -> Compiled:
        if isinstance(self.model, list) or self.staged_family:
            raise InputError("A model of several stages is not one compiled model.")
        assert not isinstance(self.model, TimedModel)
        backend: Backend[Compiled] = backend_of(spec)
        if isinstance(self.model, str) and (address := split(self.model)):
            options = self.options(seq_len if self.seq_len else None)  # buckets alone are ignored
            return backend.compile_kernel(load(*address), options)
        return backend.compile(source(self.model), self.options(seq_len, merge))

    def expected_size(self, scale: Scale) -> ExpectedSize:
        backend = backend_of(scale.spec)
        cores = scale.machines * backend.cores
        size = ExpectedSize({"": (limits.WORKERS, cores * self.workers_per_core)})
        if isinstance(self.model, TimedModel):
            size.service_ps = ticks(self.model.service_time)
        elif scale.detail == "tile" and not is_tile_kernel(self.model):  # only the run traces one
            compile = partial(self.compile, scale.spec.copy(), self._shortest)
            with suppress(InputError):  # which the run reports, in its place
                if cost := backend.tile_cost(compile):
                    size.service_ps, size.events_each = cost[0], max(1, cost[1] / self.batch)
        size.most_per_s = cores * self.batch * SECOND / max(size.service_ps, 1)
        return size

    def files(self) -> Iterator[Path]:
        return chain(super().files(), files_of(self.model))

    def accuracy_family(self, spec: Spec) -> str:
        if isinstance(self.model, TimedModel):
            return "timed"
        if isinstance(self.model, CoarseModel):
            return "coarse"
        if is_tile_kernel(self.model):
            return "kernel"
        if stages := self.stages_on(spec.copy()):
            return stages.model.family
        try:
            graph = self.compile(spec.copy(), self._shortest).graph
        except InputError:  # it takes only lengths that were drawn
            return "other"
        return backend_of(spec).accuracy_family(architecture_of(graph), self.options(None))

    def saturation_keys(self) -> dict[str, Any] | None:
        has_traces_lengths = self.buckets and self.seq_len is None
        if self.staged_family and isinstance(self.arrivals, Replayed):
            return None
        return None if has_traces_lengths else super().saturation_keys()

    def levers(self) -> Iterator[dict[str, Any]]:
        if isinstance(self.model, TimedModel) or is_tile_kernel(self.model):
            return
        yield from ({"batch": batch} for batch in (2 * self.batch, self.batch // 2) if batch)
        if not self.staged_family:
            yield {"workers_per_core": self.workers_per_core + 1}
        yield from (
            {"dtype": dtype} for dtype in ("bf16", "fp8") if dtype != (self.dtype or "bf16")
        )
        if (
            (self.buckets or self.seq_len)
            and not self.staged_family
            and (buckets := self.fitted_buckets())
        ):
            yield {"buckets": buckets}

    def takes_lengths(self, spec: Spec) -> bool:
        """Whether its model's work depends on the length of a request."""
        if isinstance(self.model, TimedModel):
            return False
        try:
            short, long = (self.compile(spec.copy(), n * _SHORTEST_BUCKET).graph for n in (1, 2))
        except InputError:
            return False
        return short.macs != long.macs

    def fitted_buckets(self) -> list[int]:
        """Those that fit its lengths closely, if they vary."""
        if isinstance(self.seq_len, CountSpread):
            return fitted_buckets(sample(self.seq_len), _SHORTEST_BUCKET)
        if self.seq_len is None and isinstance(self.arrivals, Replayed):
            for lengths in Replay.of(self.arrivals, _LENGTHS).sizes.values():
                return fitted_buckets(lengths, _SHORTEST_BUCKET)
        return []

    @property
    def _shortest(self) -> int | None:
        """The least length that it is compiled for, if its keys tell."""
        fixed = self.seq_len if isinstance(self.seq_len, int) else None
        return min(self.buckets) if self.buckets else fixed

    def options(self, seq_len: int | None, merge: bool = True) -> CompileOptions:
        sizes = Sizes(self.batch, seq_len, self.shapes)
        return CompileOptions(
            sizes, self.dtype, self.tp, self.lnc, self.device, self.op_costs, merge
        )


def _is_random(arrivals: Kind) -> bool:
    if isinstance(arrivals, Profiled):
        return not arrivals.is_concurrent and not arrivals.max_in_flight
    return isinstance(arrivals, Open) and arrivals.kind != "fixed" and not arrivals.max_in_flight


def _compile_buckets(table: Inference, spec: Spec) -> dict[int, Compiled]:
    """By length, shortest first."""
    length = table.seq_len
    if length is None and not isinstance(table.arrivals, Replayed):
        raise InputError("buckets needs lengths to pad: a seq_len, or a trace that has them.")
    if chosen := table.buckets or (isinstance(length, CountSpread) and length.values):
        return {each: table.compile(spec, each) for each in sorted(set(chosen))}
    assert isinstance(length, CountSpread)
    compiled = {_SHORTEST_BUCKET: table.compile(spec, _SHORTEST_BUCKET)}
    while (longest := max(compiled)) < length.quantile(COVERED):
        try:
            compiled[2 * longest] = table.compile(spec, 2 * longest)
        except InputError:  # more than the model takes
            break
    return compiled


class _Padder:
    """Gives each request its length and its bucket. One that is too long is never shortened."""

    def __init__(
        self, name: str, table: Inference, buckets: list[int], simulation: Simulation
    ) -> None:
        self._name, self._buckets = name, buckets
        self._lengths = table.seq_len and draws(
            table.seq_len, simulation.streams, f"{name}/seq_len"
        )

    def __call__(self, request: Request) -> str:
        if not self._lengths and not request.sizes:
            raise InputError(f"{self._name} has buckets, but its trace has no column of lengths.")
        length = next(self._lengths) if self._lengths else int(next(iter(request.sizes.values())))
        index = bisect_left(self._buckets, length)
        fits = index < len(self._buckets)
        request.values = length, self._buckets[index] if fits else 0
        return "" if fits else f"longer than {self._buckets[-1]}"
