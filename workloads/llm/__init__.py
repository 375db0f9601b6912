"""The `llm` workload: a language model served token by token on NeuronCores."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore.ranks import Ranks
from cyclebed.devices.spec import Spec
from cyclebed.models import decoders
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.backends import neuron
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.llm import lengths
from cyclebed.workloads.llm.buckets import Buckets
from cyclebed.workloads.llm.engine import Engine
from cyclebed.workloads.llm.kv_cache import KvCache
from cyclebed.workloads.llm.placement import Placement
from cyclebed.workloads.llm.scheduler import SCHEDULERS
from cyclebed.workloads.llm.summary import STAGES, Totals
from cyclebed.workloads.llm.table import LlmTable
from cyclebed.workloads.model_tables import files_of
from cyclebed.workloads.serving.dispatcher import Dispatcher


class Llm(LlmTable):
    """A language model, with a copy on each group of `tp` cores."""

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        decoder, recorder = decoders.load(str(self.model)), simulation.recorder
        max_seq_len = lengths.max_seq_len(self, decoder)
        placement = Placement(name, self, decoder, max_seq_len, group.spec)
        placement.warn(recorder)
        buckets = Buckets(placement.sharded, self.max_batch, max_seq_len, self.buckets or ())
        scheduler = partial(SCHEDULERS[self.batching], buckets)
        log = recorder.request_log(name, STAGES)
        log.summaries.append(lambda: {"max_seq_len": max_seq_len})
        totals = Totals(log, group, placement, recorder)

        sizer = lengths.Sizer(name, self, max_seq_len, simulation.streams)
        dispatcher = Dispatcher(self, log, group, simulation, screen=sizer, needs=self.from_trace)
        # A copy is full when its slots are, or its cache.
        dispatcher.slots_each = lambda: max(1, self.max_batch * totals.mean_cache_share)
        replicas = []
        for cores in placement.copies:
            for machine in group.machines_of(NeuronMachine, "NeuronCores"):
                with as_input_error():
                    runtimes = placement.take(machine, cores)
                ranks, cache = (
                    Ranks(machine, cores, placement.sharded.lnc),
                    KvCache(placement, totals),
                )
                engine = Engine(ranks, scheduler, cache, self.max_batch, totals, dispatcher.served)
                upload = partial(placement.upload, runtimes)
                replicas.append(neuron.replica(runtimes, engine.slots, upload))
        dispatcher.add(replicas)

    def files(self) -> Iterator[Path]:
        return chain(super().files(), files_of(self.model))

    def accuracy_family(self, spec: Spec) -> str:
        return "decoder"
