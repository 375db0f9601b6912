"""A model of several stages, mapped: what a call of each stage takes, and on how many cores."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.multicore import prefetch, sharding
from cyclebed.devices.neuron.multicore.algorithms import Collective
from cyclebed.devices.neuron.multicore.fabric import IdleFabric
from cyclebed.devices.neuron.multicore.llm_server import LlmServer
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.multicore.step_cost import Communication, Compute, StepCost
from cyclebed.devices.neuron.options import Options
from cyclebed.devices.spec import Spec
from cyclebed.models import loader
from cyclebed.models.graph import Graph
from cyclebed.models.shapes import Sizes, ceil_div
from cyclebed.models.staged.stage import Part, Settings, Stage, Staged
from cyclebed.models.staged.vision import image_encoder


class Call(NamedTuple):
    stage: Stage
    cost: StepCost
    ranks: int
    """The first so many of a copy's cores make it together."""
    rounds: int
    """More than 1 if the stage's copies must take turns."""


class StagedExecutable:
    """One copy holds `cores` logical cores, which is at most `most_cores` unless `tp` is more."""

    def __init__(
        self, model: Staged, options: Options, spec: Spec, tp: int, most_cores: int
    ) -> None:
        self.model, self.options, self.spec, self.tp = model, options, spec, tp
        sharding.check_tp(spec, tp, options.lnc)
        self._ranks = [max(tp, min(stage.copies, most_cores)) for stage in model.stages]
        self.cores = max(self._ranks)
        first, last = model.stages[0], model.stages[-1]
        self.graph = Graph(model.name, first.inputs, last.outputs, (), model.warnings)
        """Only what a request gives and gets."""

    @cached_property
    def calls(self) -> list[Call]:
        spec, lnc, calls = self.spec, self.options.lnc, []
        for stage, ranks in zip(self.model.stages, self._ranks, strict=True):
            host_ps = spec["runtime.launch"]
            if stage.times != 1:
                host_ps += spec["decoder.host_step"]
            if stage.searched:
                server = LlmServer(spec, "ideal")
                host_ps += stage.searched * (server["host_logit"] + server["host_sampling"])
            work = costs_of(stage.parts, self.options, spec, ranks)
            cost = StepCost.of(work, lnc, round(host_ps), spec.whole("runtime.core_setup"))
            calls.append(Call(stage, cost, ranks, ceil_div(stage.copies, ranks // self.tp)))
        return calls

    def constant_bytes(self, rank: int) -> int:
        stages = (
            x for x, ranks in zip(self.model.stages, self._ranks, strict=True) if rank < ranks
        )
        return sum(weight_bytes(stage.parts, self.options) for stage in stages)

    def needs(self, rank: int) -> dict[str, int]:
        """The bytes of one rank, in the categories of neuron-monitor."""
        spec, calls = self.spec, [call for call in self.calls if rank < call.ranks]
        parts = [part for call in calls for part in call.stage.parts]
        work = [each for call in calls for each in call.cost.compute]
        code_bytes = round(sum(executable.code_bytes * times for executable, times in work))
        return {
            "constants": self.constant_bytes(rank),
            "kv_cache": sum(call.stage.kept_bytes for call in calls),
            "model_code": code_bytes + self.options.lnc * spec.whole("runtime.core_code_size"),
            "model_shared_scratchpad": scratchpad_bytes(parts, work, spec),
            "runtime_memory": len(calls) * spec.whole("runtime.model_overhead"),
        }


def weight_bytes(parts: Iterable[Part], options: Options) -> int:
    elements = sum(part.layers * x.elements for part in parts for x in part.graph.constants)
    return elements * options.precision.weight_bytes


def scratchpad_bytes(parts: Iterable[Part], work: Iterable[Compute], spec: Spec) -> int:
    """The most that any of the parts needs, in whole pages."""
    most_bytes = max(
        part.bands * sum(x.size_bytes for x in (*part.graph.inputs, *part.graph.outputs))
        + part.held_bytes
        + executable.scratch_bytes
        for part, (executable, _) in zip(parts, work, strict=True)
    )
    page_bytes = spec.whole("runtime.scratchpad_page")
    return ceil_div(round(most_bytes), page_bytes) * page_bytes


def costs_of(
    parts: Iterable[Part], options: Options, spec: Spec, ranks: int
) -> Iterator[Compute | Communication]:
    """What each of so many ranks does."""
    seen, fabric = sharding.rank_spec(spec, ranks, options.lnc), IdleFabric(spec)
    for part in parts:
        yield Compute(executable := Executable(part.graph, options, seen), part.times)
        for size_bytes, count in Counter(part.sums).items():
            what = Collective.ALL_REDUCE, size_bytes, range(ranks), options.lnc
            # A layer's weights load ahead only once, however many sums it waits for.
            head_start_ps = prefetch.head_start_ps(executable) / len(part.sums)
            exposed_ps = max(0, fabric.time_ps(*what) - head_start_ps)
            traffic = fabric.traffic(*what)
            yield Communication(*what[:2], exposed_ps, traffic, count * part.times)


class ImageReader:
    """The encoder of a vision-language model, which is sharded as its language model is."""

    def __init__(
        self, model: str | Path, sharded: ShardedDecoder, sides: tuple[int, ...] | None
    ) -> None:
        self._sharded, formats = sharded, sharded.formats
        self.on = partial(ImageReader, model, sides=sides)
        """The same, beside the language model at another tp."""
        self._options = Options(formats.activations, sharded.lnc)
        values = loader.config_named(model) or {}
        settings = Settings(Sizes(), formats.activations, sharded.tp)
        self._parts, self.tokens = image_encoder(
            values, str(model), sharded.decoder.width, settings, sides
        )
        self.macs = round(
            sum(x.times * x.graph.macs * (sharded.tp if x.sums else 1) for x in self._parts)
        )

    def beside(self, needs: Mapping[str, int]) -> dict[str, int]:
        """The bytes of a rank that holds it too. Models on one core share a scratchpad."""
        scratch_bytes = scratchpad_bytes(self._parts, self.cost.compute, self._sharded.spec)
        return {
            **needs,
            "constants": needs["constants"] + weight_bytes(self._parts, self._options),
            "model_shared_scratchpad": max(needs["model_shared_scratchpad"], scratch_bytes),
        }

    @cached_property
    def cost(self) -> StepCost:
        """Of one image."""
        sharded = self._sharded
        return StepCost.of(
            costs_of(self._parts, self._options, sharded.spec, sharded.tp), sharded.lnc, 0, 0
        )
