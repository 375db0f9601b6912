"""What the built-in workloads on NeuronCores share: a runtime for each core, and its restart."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from cyclebed.devices.neuron import compiler
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.executions import CORE_FAILURE
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.clock import Action
from cyclebed.sim.errors import InputError
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.serving.station import Replica, Worker
from cyclebed.workloads.settings import numbers


def runtimes(name: str, group: Group, cores: str | None, lnc: int | None) -> Iterator[Runtime]:
    """One for each core, as a server that runs a process a core has. Machines take turns."""
    lnc = compiler.logical_size(group.spec, lnc)
    variables = {environment.LOGICAL_NC_CONFIG: str(lnc)}
    total = environment.Environment(variables, group.spec).total_cores
    for number in numbers(cores, total, "logical core"):
        env = environment.Environment(
            variables | {environment.VISIBLE_CORES: str(number)}, group.spec
        )
        for machine in group.machines:
            if (key := (machine, lnc, number)) not in group.servers:
                check_free(cast(NeuronMachine, machine), lnc, number)
                group.servers[key] = Runtime(cast(NeuronMachine, machine), f"workload {name}", env)
            yield group.servers[key]


def check_free(machine: NeuronMachine, lnc: int, number: int) -> None:
    for core in machine.logical_cores(lnc)[number].cores:
        if core.owner:
            raise InputError(
                f"logical core {number} is held by {core.owner}, which cannot share it with this "
                'one. Give each workload its own, like cores = "0-7", or its own machines.'
            )


def replica(
    on: Sequence[Runtime], workers: Sequence[Worker], uploads: Sequence[Callable[[Action], object]]
) -> Replica:
    """After a failure its runtimes start again, and its models are loaded one after another."""
    vncs = [runtime.vncs[0] for runtime in on]

    def load(ready: Action, first: int = 0) -> None:
        for vnc in vncs:
            vnc.compute.reset()
        if first < len(uploads):
            uploads[first](lambda: load(ready, first + 1))
        else:
            ready()

    parts = [core.health for vnc in vncs for core in vnc.core.cores]
    return Replica(on[0].machine, workers, parts, CORE_FAILURE.name, load)
