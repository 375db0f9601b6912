"""Where the copies of a decoder go: their cores, their HBM, and the time to load them."""

from collections.abc import Sequence
from functools import cache, partial

from simpy.events import ProcessGenerator

from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.spec import Spec
from cyclebed.models.decoders.decoder import Decoder
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import format_size
from cyclebed.workloads.backends.neuron import check_free
from cyclebed.workloads.llm.table import LlmTable
from cyclebed.workloads.settings import numbers


class Placement:
    """It is the same on every machine of a group."""

    def __init__(
        self, name: str, table: LlmTable, decoder: Decoder, max_seq_len: int, spec: Spec
    ) -> None:
        self._name, self._table, self._max_seq_len, self._spec = name, table, max_seq_len, spec
        on_cores = partial(
            ShardedDecoder, decoder, spec, table.tp, table.lnc, table.dtype, table.weight_dtype
        )
        lnc = on_cores().lnc
        self._per_chip = spec.whole("chip.cores") // lnc
        self._total = spec.whole("chips") * self._per_chip
        self.copies = self._choose_cores()
        """The logical cores of each."""
        per_stack = max(self._per_chip // spec.whole("hbm.stacks"), 1)
        stacks = [core // per_stack for cores in self.copies for core in cores]
        self.sharded = sharded = on_cores(has_neighbours=len(set(stacks)) < len(stacks))
        sharded.check(table.max_batch, max_seq_len)

        self._needs = sharded.memory(table.max_batch, max_seq_len)
        self._full_cache_bytes = self._needs.pop("kv_cache")
        room_bytes = sharded.memory_limit_bytes - sum(self._needs.values())
        self.cache_bytes = min(self._full_cache_bytes, room_bytes)
        """Of each rank."""
        self.kv_bytes = cache(sharded.kv_bytes)
        self._check_fit()

    @property
    def share(self) -> float:
        """Of a machine's cores."""
        return len(self.copies) * self._table.tp / self._total

    def warn(self, recorder: Recorder) -> None:
        table, decoder, spec = self._table, self.sharded.decoder, self._spec
        texts = [f"{decoder.name}: {text}" for text in decoder.warnings]
        if self._max_seq_len > decoder.max_positions:
            texts.append(
                f"{decoder.name} was made for {decoder.max_positions} tokens, not "
                f"{self._max_seq_len}."
            )
        if table.cores is None and (idle := self._total % table.tp):
            texts.append(f"tp = {table.tp} leaves {idle} of {self._total} logical cores idle.")
        if len(self.copies) > spec.whole("cpu.cores"):
            texts.append(
                f"its {len(self.copies)} copies share {spec.whole('cpu.cores')} host cores, and "
                "their waits for one are not simulated."
            )
        if self.cache_bytes < self._full_cache_bytes:
            texts.append(
                f"the KV cache has room for {self.cache_bytes / self._full_cache_bytes:.0%} of "
                f"max_batch = {table.max_batch} sequences of {self._max_seq_len} tokens, so it is "
                "taken to be paged, and requests wait for room in it. A server that sets a full "
                f"cache aside would not load. {self._mend(table.max_batch)}"
            )
        for text in texts:
            recorder.warn(f"{self._name}: {text}")

    def take(self, machine: NeuronMachine, cores: Sequence[int]) -> list[Runtime]:
        """Reserve the cores and the memory of one copy, with a runtime for each rank."""
        lnc, runtimes = self.sharded.lnc, []
        for number in cores:
            check_free(machine, lnc, number)
            variables = {
                environment.LOGICAL_NC_CONFIG: str(lnc),
                environment.VISIBLE_CORES: str(number),
            }
            env = environment.Environment(variables, self._spec)
            runtimes.append(runtime := Runtime(machine, f"workload {self._name}", env))
            size_bytes = sum(self._needs.values()) + self.cache_bytes
            runtime.vncs[0].memory.take(size_bytes, f"A rank of {self.sharded.decoder.name}")
        return runtimes

    def upload(self, runtimes: Sequence[Runtime]) -> ProcessGenerator:
        """The ranks load side by side, as far as the host and its links allow."""
        clock, host_ps = runtimes[0].machine.clock, self._spec.whole("runtime.load")
        size_bytes = self._needs["constants"] + self._needs["model_code"]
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
        copies = [chosen[first : first + tp] for first in range(0, len(chosen) - tp + 1, tp)]
        step = min(tp, self._per_chip)  # or a copy would span more chips than its steps allow for
        if any(cores[0] % step or cores[-1] - cores[0] >= tp for cores in copies):
            raise InputError(
                f"cores = {written!r}, but each copy takes tp = {tp} cores in a row, starting at a "
                f"multiple of {step}."
            )
        return copies

    def _check_fit(self) -> None:
        """A static batch needs all of its cache. Otherwise room for one request is enough."""
        table, sharded = self._table, self.sharded
        batch = table.max_batch if table.batching == "static" else 1
        least_bytes = batch * sharded.kv_bytes(self._max_seq_len)
        if self.cache_bytes < least_bytes:
            raise InputError(
                f"{sharded.decoder.name} does not fit {self._spec.name} with tp = {table.tp}. Each "
                f"rank has {format_size(sharded.memory_limit_bytes)} of HBM, and needs "
                f"{format_size(sum(self._needs.values()) + least_bytes)}: its weights take "
                f"{format_size(self._needs['constants'])}, and the KV cache of {batch} x "
                f"{self._max_seq_len} tokens {format_size(least_bytes)}. "
                f"{self._mend(table.max_batch)}"
            )

    def _mend(self, batch: int) -> str:
        if tp := self.sharded.smallest_tp(batch, self._max_seq_len):
            return f"The smallest tp that fits with a full cache is {tp}."
        if batch > 1 and (tp := self.sharded.smallest_tp(1, self._max_seq_len)):
            return f"No tp fits with a full cache. The smallest that holds one sequence is {tp}."
        return "No tp fits: try a larger machine, or a smaller max_seq_len or weight_dtype."
