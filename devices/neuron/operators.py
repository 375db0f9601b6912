"""One execution's time and traffic, operator by operator."""

from typing import Any

import numpy as np

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.kernel.steps import Kernel
from cyclebed.devices.neuron.program import ENGINES, FIRST_DMA_QUEUE
from cyclebed.devices.neuron.solo import UNITS
from cyclebed.sim.units import MS


def describe(executable: Executable) -> dict[str, Any]:
    """For the report: one execution that has its HBM stack to itself."""
    is_kernel = isinstance(executable.graph, Kernel)
    return {
        "name": executable.graph.name,
        "inputs": {tensor.name: list(tensor.shape) for tensor in executable.graph.inputs},
        "roof": roof(executable),
        "critical_path_ms": critical_path(executable),
        "busy_ms": {u: ps / MS for u, ps in zip(UNITS, executable.solo.busy_ps(), strict=True)},
        "macs": executable.graph.macs,
        "traffic_bytes": executable.solo.hbm_bytes * executable.cores,
        "operators": [] if is_kernel else operator_table(executable),
    }


def roof(executable: Executable) -> dict[str, float]:
    """The most that the logical core can multiply and move, and the bandwidth of its stack."""
    peek, dtype = executable.spec.peek, executable.options.precision.matmul
    cores = 1 if isinstance(executable.graph, Kernel) else executable.options.lnc
    speed = {"fp8": peek("tensor.fp8_depth"), "fp32": 1 / peek("tensor.fp32_slowdown")}
    cells = peek("core.partitions") ** 2
    stack_per_s = peek("hbm.bandwidth") / peek("hbm.stacks")
    return {
        "macs_per_s": cores * cells * peek("tensor.clock") * speed.get(dtype, 1),
        "bytes_per_s": min(stack_per_s, cores * peek("dma.engines") * peek("dma.engine_bandwidth")),
        "hbm_bytes_per_s": stack_per_s,
    }


def stream_names(executable: Executable) -> dict[int, str]:
    """Of the engines and the DMA queues, as the timeline has them."""
    numbers = range(int(executable.solo.rows["stream"].max(initial=0)))
    queues = {FIRST_DMA_QUEUE + number: f"queue {number}" for number in numbers}
    if isinstance(executable.graph, Kernel):
        queues |= executable.lowered.stream_names
    return {stream: f"dma {name}" for stream, name in queues.items()} | dict(enumerate(ENGINES))


def operator_table(executable: Executable) -> list[dict[str, Any]]:
    """A row for each fused stage that has instructions.

    Stages overlap, so a stage's time is by how much it moves the end of all work so far. These
    times add up to the execution's. Busy times are those of one physical core.
    """
    solo, stages = executable.solo, executable.stages
    label, length = solo.rows["label"], solo.rows["end"] - solo.rows["start"]
    ends = np.zeros(len(stages), np.int64)
    np.maximum.at(ends, label, solo.rows["end"])
    times_ps = np.diff(np.maximum.accumulate(ends), prepend=0)
    busy_ps = np.zeros((len(stages), len(UNITS)))
    np.add.at(busy_ps, (label, solo.units), length)
    hbm_bytes = np.bincount(label, solo.rows["bytes"], len(stages)) * executable.cores
    return [
        {
            "name": stage.anchor.name,
            "kind": "attention" if stage.is_attention else stage.anchor.kind.value,
            "fused": [operator.name for operator in stage.operators[1:]],
            "shape": list(stage.output.shape),
            "macs": sum(operator.macs for operator in stage.operators),
            "traffic_bytes": int(hbm_bytes[index]),
            "time_ms": float(times_ps[index] / MS),
            "busy_ms": dict(zip(UNITS, (busy_ps[index] / MS).tolist(), strict=True)),
            "bound": UNITS[int(busy_ps[index].argmax())],
        }
        for index, stage in enumerate(stages)
        if ends[index]
    ]


def critical_path(executable: Executable) -> dict[str, float]:
    """The milliseconds for which the execution waits on each engine, and on DMA."""
    return {unit: ps / MS for unit, ps in zip(UNITS, executable.solo.critical_ps(), strict=True)}
