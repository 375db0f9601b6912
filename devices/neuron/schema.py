"""The figures that describe a Neuron machine. The catalog's comments say what each means."""

from cyclebed.devices.cpu import host
from cyclebed.devices.readers import (
    Reader,
    bandwidth,
    count,
    curve,
    cycles,
    factor,
    flag,
    frequency,
    positive_time,
    price,
    share,
    size,
    text,
    time,
)
from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError

PSUM_ITEM_BYTES = 4  # sums are FP32

FIGURES: dict[str, Reader] = host.FIGURES | {
    "chips": count,
    "lnc": count,
    "price": price,
    "instance.family": text,
    "instance.size": text,
    "chip.architecture": text,
    "chip.cores": count,
    "chip.max_lnc": count,
    "core.partitions": count,
    "core.semaphore_latency": time,
    "core.access_cycles": cycles,
    "core.access_exposed": share,
    "core.dependent_cycles": cycles,
    "hbm.stacks": count,
    "hbm.capacity": size,
    "hbm.bandwidth": bandwidth,
    "sbuf.capacity": size,
    "sbuf.shared_port": flag,
    "sbuf.widest_tile": count,
    "psum.capacity": size,
    "psum.banks": count,
    "psum.shared_port": flag,
    "tensor.clock": frequency,
    "tensor.min_cycles": cycles,
    "tensor.fp32_slowdown": factor,
    "tensor.fp8_depth": count,
    "tensor.ramp_time": time,
    "tensor.ramp_rate": share,
    "tensor.ramp_threshold": share,
    "vector.clock": frequency,
    "vector.min_cycles": cycles,
    "vector.reciprocal_cycles": cycles,
    "vector.scan_cycles": cycles,
    "vector.bf16_speedup": factor,
    "vector.speedup_16bit": factor,
    "vector.speedup_32bit": factor,
    "vector.speedup_psum": factor,
    "vector.speedup_two_inputs": factor,
    "vector.has_exp": flag,
    "vector.exp_speedup": factor,
    "scalar.clock": frequency,
    "scalar.min_cycles": cycles,
    "scalar.sum_cycles": cycles,
    "scalar.speedup_16bit": factor,
    "gpsimd.clock": frequency,
    "gpsimd.start_cycles": cycles,
    "dma.engines": count,
    "dma.queues": count,
    "dma.engine_bandwidth": bandwidth,
    "dma.startup": time,
    "dma.efficiency": curve,
    "pcie.bandwidth": bandwidth,
    "pcie.latency": time,
    "compiler.weight_share": share,
    "compiler.step_share": share,
    "compiler.block_size": size,
    "compiler.pipeline_depth": count,
    "compiler.instruction_size": size,
    "runtime.call": positive_time,
    "runtime.init": time,
    "runtime.load": time,
    "runtime.hash_overhead": factor,
    "runtime.launch": time,
    "runtime.core_setup": time,
    "runtime.exec_timeout": time,
    "runtime.compute_queue_depth": count,
    "runtime.max_compute_queue_depth": count,
    "runtime.tensor_queues": count,
    "runtime.tensor_queue_depth": count,
    "runtime.host_tensor_limit": size,
    "runtime.core_code_size": size,
    "runtime.model_overhead": size,
    "runtime.scratchpad_page": size,
    "runtime.large_scratchpad_page": size,
    "runtime.max_scratchpad_page": size,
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
        raise InputError(f"{spec.name} has no NeuronCores and no NPU, so it cannot run a network.")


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
