"""Sets an `llm` workload up: a copy of the model on each group of `tp` cores."""

from functools import partial
from typing import cast

from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.models import decoders
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.backends import neuron
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.llm import lengths
from cyclebed.workloads.llm.engine import Engine
from cyclebed.workloads.llm.placement import Placement
from cyclebed.workloads.llm.stepper import Stepper
from cyclebed.workloads.llm.steps import Steps
from cyclebed.workloads.llm.summary import STAGES, Totals
from cyclebed.workloads.llm.table import LlmTable
from cyclebed.workloads.serving.dispatcher import Dispatcher


def start_llm(name: str, table: LlmTable, group: Group, simulation: Simulation) -> None:
    decoder, recorder = decoders.load(str(table.model)), simulation.recorder
    max_seq_len = lengths.max_seq_len(table, decoder)
    placement = Placement(name, table, decoder, max_seq_len, group.spec)
    placement.warn(recorder)
    steps = Steps(placement.sharded, table.max_batch, max_seq_len, table.buckets or ())
    log = recorder.request_log(name, STAGES)
    log.summaries.append(lambda: {"max_seq_len": max_seq_len})
    totals = Totals(log, group, placement, recorder)

    class CacheAwareDispatcher(Dispatcher):
        def demand(self) -> float:
            """A copy is full when its slots are, or its cache."""
            return super().demand() * max(1, table.max_batch * totals.mean_cache_share)

    sizer = lengths.Sizer(name, table, max_seq_len, simulation.streams)
    dispatcher = CacheAwareDispatcher(
        table, log, group, simulation, screen=sizer, needs=table.from_trace
    )
    replicas = []
    for cores in placement.copies:
        for machine in cast(list[NeuronMachine], group.machines):
            with as_input_error():
                runtimes = placement.take(machine, cores)
            stepper = Stepper(machine, cores, placement.sharded.lnc, totals)
            engine = Engine(table, placement, steps, stepper, totals, machine, dispatcher.served)
            upload = partial(placement.upload, runtimes)
            replicas.append(neuron.replica(runtimes, engine.slots, [upload]))
    dispatcher.add(replicas)
