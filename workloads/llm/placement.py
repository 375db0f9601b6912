"""Where the copies of a decoder go: their cores, their HBM, and the time to load them."""

from collections.abc import Iterator, Sequence
from functools import partial

from simpy.events import ProcessGenerator

from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore import sharding
from cyclebed.devices.neuron.schema import check_neuron, logical_size
from cyclebed.models.decoders.decoder import Decoder
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.errors import InputError
from cyclebed.workloads.backends.neuron import reserve
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.llm.deployment import Deployment
from cyclebed.workloads.llm.table import LlmTable
from cyclebed.workloads.settings import numbers


class Placement:
    """It is the same on every machine of a group."""

    def __init__(
        self, name: str, table: LlmTable, decoder: Decoder, max_seq_len: int, group: Group
    ) -> None:
        self._name, self._table, self.group = name, table, group
        self._spec = spec = group.spec
        check_neuron(spec)
        self.lnc = logical_size(spec, table.lnc)
        sharding.check_tp(spec, table.tp, self.lnc)
        self._per_chip = spec.whole("chip.cores") // self.lnc
        self._total = spec.whole("chips") * self._per_chip
        self.copies = self._choose_cores()
        """The logical cores of each."""
        per_stack = max(self._per_chip // spec.whole("hbm.stacks"), 1)
        stacks = [core // per_stack for cores in self.copies for core in cores]
        self.deployment = Deployment(
            table, decoder, max_seq_len, spec, len(set(stacks)) < len(stacks)
        )

    @property
    def share(self) -> float:
        """Of a machine's cores."""
        return len(self.copies) * self._table.tp / self._total

    def warnings(self) -> Iterator[str]:
        table, host_cores = self._table, self._spec.whole("cpu.cores")
        yield from self.deployment.warnings()
        if table.cores is None and (idle := self._total % table.tp):
            yield f"tp = {table.tp} leaves {idle} of {self._total} logical cores idle."
        if len(self.copies) > host_cores:
            yield (
                f"its {len(self.copies)} copies share {host_cores} host cores, and their waits for "
                "one are not simulated."
            )

    def take(self, machine: NeuronMachine, cores: Sequence[int]) -> list[Runtime]:
        """Reserve the cores and the memory of one copy, with a runtime for each rank."""
        deployment, runtimes = self.deployment, []
        for number in cores:
            runtimes.append(runtime := reserve(machine, self._name, self.lnc, number))
            size_bytes = sum(deployment.needs.values()) + deployment.cache_bytes
            runtime.vncs[0].memory.take(size_bytes, f"A rank of {deployment.target.decoder.name}")
        return runtimes

    def upload(self, runtimes: Sequence[Runtime]) -> ProcessGenerator:
        """The ranks load side by side, as far as the host and its links allow."""
        clock, host_ps = runtimes[0].machine.clock, self._spec.whole("runtime.load")
        size_bytes = self.deployment.needs["constants"] + self.deployment.needs["model_code"]
        writes = (
            partial(each.vncs[0].core.write, size_bytes, host_ps=host_ps) for each in runtimes
        )
        yield clock.all_of(map(clock.until, writes))

    def _choose_cores(self) -> list[list[int]]:
        written, tp = self._table.cores, self._table.tp
        chosen = sorted(numbers(written, self._total, "logical core"))
        if written is not None and len(chosen) % tp:
            raise InputError(
                f"cores = {written!r} picks {len(chosen)}, which is no multiple of tp = {tp}."
            )
        return sharding.copies(chosen, tp, tp, self._spec, self.lnc)
