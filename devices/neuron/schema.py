"""The figures that describe a Neuron machine. The catalog's comments say what each means."""

from cyclebed.devices import readers
from cyclebed.devices.cpu import host
from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError

PSUM_ITEM_BYTES = 4  # sums are FP32

FIGURES: dict[str, readers.Reader] = host.FIGURES | {
    "chips": readers.count,
    "lnc": readers.count,
    "price": readers.price,
    "instance.family": readers.text,
    "instance.size": readers.text,
    "chip.architecture": readers.text,
    "chip.cores": readers.count,
    "chip.max_lnc": readers.count,
    "core.partitions": readers.count,
    "core.semaphore_latency": readers.time,
    "core.access_cycles": readers.cycles,
    "core.access_exposed": readers.share,
    "core.dependent_cycles": readers.cycles,
    "hbm.stacks": readers.count,
    "hbm.capacity": readers.size,
    "hbm.bandwidth": readers.bandwidth,
    "sbuf.capacity": readers.size,
    "sbuf.shared_port": readers.flag,
    "sbuf.widest_tile": readers.count,
    "psum.capacity": readers.size,
    "psum.banks": readers.count,
    "psum.shared_port": readers.flag,
    "tensor.clock": readers.frequency,
    "tensor.min_cycles": readers.cycles,
    "tensor.fp32_slowdown": readers.factor,
    "tensor.fp8_depth": readers.count,
    "tensor.ramp_time": readers.time,
    "tensor.ramp_rate": readers.share,
    "tensor.ramp_threshold": readers.share,
    "vector.clock": readers.frequency,
    "vector.min_cycles": readers.cycles,
    "vector.reciprocal_cycles": readers.cycles,
    "vector.scan_cycles": readers.cycles,
    "vector.bf16_speedup": readers.factor,
    "vector.speedup_16bit": readers.factor,
    "vector.speedup_32bit": readers.factor,
    "vector.speedup_psum": readers.factor,
    "vector.speedup_two_inputs": readers.factor,
    "vector.has_exp": readers.flag,
    "vector.exp_speedup": readers.factor,
    "scalar.clock": readers.frequency,
    "scalar.min_cycles": readers.cycles,
    "scalar.sum_cycles": readers.cycles,
    "scalar.speedup_16bit": readers.factor,
    "gpsimd.clock": readers.frequency,
    "gpsimd.start_cycles": readers.cycles,
    "dma.engines": readers.count,
    "dma.queues": readers.count,
    "dma.engine_bandwidth": readers.bandwidth,
    "dma.startup": readers.time,
    "dma.efficiency": readers.curve,
    "pcie.bandwidth": readers.bandwidth,
    "pcie.latency": readers.time,
    "compiler.weight_share": readers.share,
    "compiler.step_share": readers.share,
    "compiler.block_size": readers.size,
    "compiler.pipeline_depth": readers.count,
    "compiler.instruction_size": readers.size,
    "runtime.call": readers.positive_time,
    "runtime.init": readers.time,
    "runtime.load": readers.time,
    "runtime.hash_overhead": readers.factor,
    "runtime.launch": readers.time,
    "runtime.core_setup": readers.time,
    "runtime.exec_timeout": readers.time,
    "runtime.compute_queue_depth": readers.count,
    "runtime.max_compute_queue_depth": readers.count,
    "runtime.tensor_queues": readers.count,
    "runtime.tensor_queue_depth": readers.count,
    "runtime.host_tensor_limit": readers.size,
    "runtime.core_code_size": readers.size,
    "runtime.model_overhead": readers.size,
    "runtime.scratchpad_page": readers.size,
    "runtime.large_scratchpad_page": readers.size,
    "runtime.max_scratchpad_page": readers.size,
}


def check(spec: Spec) -> None:
    cores, stacks, lnc = spec.whole("chip.cores"), spec.whole("hbm.stacks"), spec.whole("lnc")
    bank_bytes = spec["psum.capacity"] / spec["psum.banks"] / spec["core.partitions"]
    rules = {
        "chip.cores must be a multiple of hbm.stacks": cores % stacks == 0,
        f"lnc can be at most {spec.whole('chip.max_lnc')} on this chip": lnc
        <= spec["chip.max_lnc"],
        "the cores on one HBM stack must be a multiple of chip.max_lnc": (
            cores // stacks % spec.whole("chip.max_lnc") == 0
        ),
        "psum.banks must be at least 2": spec["psum.banks"] >= 2,
        "psum.capacity must give each bank a square tile of core.partitions FP32 values a side": (
            bank_bytes >= spec["core.partitions"] * PSUM_ITEM_BYTES
        ),
        "compiler.weight_share and twice compiler.step_share must add up to at most 1": (
            spec["compiler.weight_share"] + 2 * spec["compiler.step_share"] <= 1
        ),
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise InputError(f"{spec.name}: {'; '.join(broken)}.")


def in_words(spec: Spec) -> str:
    cores = spec.whole("chips") * spec.whole("chip.cores") // spec.whole("lnc")
    return f"{cores} logical core{'s' * (cores > 1)}"


def check_neuron(spec: Spec) -> None:
    if spec.family != "neuron":
        raise InputError(f"{spec.name} has no NeuronCores, so it cannot run a decoder.")


def logical_size(spec: Spec, lnc: int | None) -> int:
    """The physical cores in a logical one: `lnc` if the chip allows it, or else its default."""
    if lnc is None:
        return spec.whole("lnc")
    most = spec.whole("chip.max_lnc")
    allowed = [size for size in range(1, most + 1) if most % size == 0]
    if lnc not in allowed:
        choices = " or ".join(map(str, allowed))
        raise InputError(f"On {spec.name} the logical core size (lnc) is {choices}, not {lnc}.")
    return lnc
