"""One execution's time and traffic, operator by operator."""

from typing import Any

import numpy as np

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.solo import UNITS
from cyclebed.sim.units import MS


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
