"""The `llm` workload: a language model served token by token on NeuronCores."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore.llm_server import LlmServer, undeployable
from cyclebed.devices.neuron.multicore.ranks import Ranks
from cyclebed.devices.neuron.schema import check_neuron, logical_size
from cyclebed.devices.spec import Spec
from cyclebed.models import decoders
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import RequestLog
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.arrivals.tables import Replayed
from cyclebed.workloads.arrivals.times import HASH_IDS, Replay
from cyclebed.workloads.backends import neuron
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.llm import disaggregation, lengths
from cyclebed.workloads.llm.buckets import Buckets
from cyclebed.workloads.llm.conversations import Conversations
from cyclebed.workloads.llm.costs import Costs
from cyclebed.workloads.llm.disaggregation import DecodeEngine, Disaggregated, PrefillEngine
from cyclebed.workloads.llm.engine import Engine
from cyclebed.workloads.llm.kv_cache import KvCache
from cyclebed.workloads.llm.placement import Placement
from cyclebed.workloads.llm.scheduler import SCHEDULERS, DecodeScheduler, Scheduler
from cyclebed.workloads.llm.summary import STAGES, Totals
from cyclebed.workloads.llm.table import LlmTable
from cyclebed.workloads.model_tables import files_of
from cyclebed.workloads.serving.dispatcher import Screen, Service, Traffic
from cyclebed.workloads.serving.pool import Pool


class Llm(LlmTable):
    """A language model, with a copy on each group of `tp` cores."""

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        decoder, recorder = decoders.load(str(self.model)), simulation.recorder
        needs = self._needs(group.others[self.prefill.on].spec if self.prefill else group.spec)
        max_seq_len = lengths.max_seq_len(self, decoder, needs)
        placements = [Placement(name, self, decoder, max_seq_len, group)]
        if self.prefill:
            own = self.prefill.model_dump(exclude={"on"}, exclude_none=True)
            table = self.model_copy(update={"cores": None, "batch_buckets": None} | own)
            placements.append(
                Placement(name, table, decoder, max_seq_len, group.others[self.prefill.on])
            )
        log = recorder.request_log(name, disaggregation.STAGES if self.prefill else STAGES)
        for text in self._doubts(log, placements, needs):
            recorder.warn(f"{name}: {text}")
        totals = Totals(log, placements, recorder)

        pools = [Pool(self, log, group, simulation)]
        # A copy is full when its slots are, or its cache.
        pools[0].slots_each = lambda: max(1, self.max_batch * totals.mean_cache_share)
        service: Service = pools[0]
        if self.prefill:
            pools.append(Pool(self, log, placements[1].group, simulation))
            service = Disaggregated(pools[1], pools[0], placements, log)
        sizer = lengths.Sizer(name, self, max_seq_len, simulation.streams)
        screen: Screen = sizer
        follow_up = None
        if self.turns:
            conversations = Conversations(self, log, simulation, sizer)
            screen, follow_up = conversations.screen, conversations.follow_up
        Traffic(self, log, simulation, service, screen, needs, follow_up)
        if self.turns:
            log.expected *= self.turns if isinstance(self.turns, int) else self.turns.average
            log.offered_per_s = None  # a later turn waits for an answer

        if isinstance(service, Disaggregated):
            _add_copies(
                pools[0], placements[0], totals, partial(DecodeEngine, service), DecodeScheduler
            )
            _add_copies(pools[1], placements[1], totals, partial(PrefillEngine, service), Scheduler)
        else:
            _add_copies(pools[0], placements[0], totals, Engine, SCHEDULERS[self.batching])

    def files(self) -> Iterator[Path]:
        draft = files_of(self.speculation.draft) if self.speculation else ()
        return chain(super().files(), files_of(self.model), draft)

    def accuracy_family(self, spec: Spec) -> str:
        return "images" if self.images else "served"

    def saturation_keys(self) -> dict[str, Any] | None:
        """What a request costs must not depend on which came before it."""
        is_replayed = isinstance(self.arrivals, Replayed) and self.prefix_cache is not False
        if self.turns or (is_replayed and self._trace_has_prefixes()):
            return None
        keys = super().saturation_keys() or {}
        if self.from_trace:
            found = lengths.samples(self, self.from_trace)
            keys |= {key: {"values": found[key].tolist()} for key in self.from_trace}
            keys["max_seq_len"] = self._max_seq_len()
        return keys

    def part_keys(self, spec: Spec) -> dict[str, Any]:
        """Copies on different chips do not meet."""
        per_chip = spec.whole("chip.cores") // logical_size(spec, self.lnc)
        return {} if self.cores else {"cores": f"0-{max(self.tp, per_chip) - 1}"}

    def levers(self) -> Iterator[dict[str, Any]]:
        for key, value in ("max_batch", self.max_batch), ("tp", self.tp):
            yield from ({key: other} for other in (2 * value, value // 2) if other)
        yield from ({key: "fp8"} for key in ("weight_dtype", "kv_dtype") if not getattr(self, key))
        if not self.turns:
            yield {"buckets": None, **lengths.fitted(self, self._max_seq_len())}

    def _max_seq_len(self) -> int:
        return lengths.max_seq_len(self, decoders.load(str(self.model)), self.from_trace)

    def _trace_has_prefixes(self) -> bool:
        assert isinstance(self.arrivals, Replayed)
        return Replay.of(self.arrivals, self.from_trace).trace.has_ids

    @property
    def other_groups(self) -> dict[str, str]:
        return {"prefill.on": self.prefill.on} if self.prefill else {}

    def _needs(self, spec: Spec) -> tuple[str, ...]:
        """What is read from a trace. `spec` is that of the machines which read prompts."""
        check_neuron(spec)
        is_cached = LlmServer(spec, self.server, self.overrides)["prefix_cache"]
        if self.routing == "prefix-affinity" and not is_cached:
            raise InputError('routing = "prefix-affinity" needs prefix_cache = true.')
        return (
            (*self.from_trace, HASH_IDS)
            if is_cached and not self.shared_prefix
            else self.from_trace
        )

    def _doubts(
        self, log: RequestLog, placements: list[Placement], needs: tuple[str, ...]
    ) -> Iterator[str]:
        log.obstacles = [
            *dict.fromkeys(x for each in placements for x in each.deployment.obstacles())
        ]
        yield from map(undeployable, log.obstacles)
        yield from dict.fromkeys(text for each in placements for text in each.warnings())
        has_ids = isinstance(self.arrivals, Replayed) and (
            Replay.of(self.arrivals, needs).trace.has_ids
        )
        if has_ids and self.shared_prefix:
            raise InputError("shared_prefix cannot go with a trace that has hash_ids of its own.")
        is_cached = placements[-1].deployment.has_prefix_cache
        if not is_cached and (has_ids or self.shared_prefix):
            source = "the trace's hash_ids are" if has_ids else "shared_prefix is"
            yield f"{source} of no use without prefix_cache = true."
        if self.prefix_cache and not (has_ids or self.shared_prefix or self.turns):
            yield "no prompts share a prefix. Give shared_prefix, turns, or a trace with hash_ids."


def _add_copies(
    pool: Pool,
    placement: Placement,
    totals: Totals,
    new_engine: Callable[..., Engine],
    scheduler: type[Scheduler],
) -> None:
    deployment, replicas = placement.deployment, []
    buckets = Buckets(deployment)
    costs = Costs(deployment)
    for cores in placement.copies:
        for machine in placement.group.machines_of(NeuronMachine, "NeuronCores"):
            with as_input_error():
                runtimes = placement.take(machine, cores)
            cache = KvCache(deployment, totals.occupancy_of(placement))
            engine = new_engine(
                Ranks(machine, cores, placement.lnc),
                partial(scheduler, deployment, buckets, costs, cache),
                cache,
                deployment.table.max_batch,
                totals,
                pool.served,
            )
            upload = partial(placement.upload, runtimes)
            replicas.append(neuron.replica(runtimes, engine.slots, upload))
    pool.add(replicas)
