"""Weights do not depend on a collective's result, so those of the next graph load meanwhile."""

import numpy as np

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.mapper.residency import WEIGHT_QUEUE
from cyclebed.devices.neuron.mapper.tiler import widener
from cyclebed.devices.neuron.program import FIRST_DMA_QUEUE
from cyclebed.devices.neuron.solo import UNITS
from cyclebed.sim.units import SECOND


def head_start_ps(executable: Executable) -> float:
    """The most that a graph gains if its weights' share of SBUF is full when it starts.

    That is the time to load them, or to widen them if that is longer, but no more than the graph
    waits for the units that do so.
    """
    spec, options, solo = executable.spec, executable.options, executable.solo
    room_bytes = spec["sbuf.capacity"] * spec["compiler.weight_share"]
    if options.stored_bits:  # room is kept for them to be widened in
        room_bytes *= options.stored_bits / (8 * options.precision.weight_bytes)
    loads = solo.rows[solo.rows["stream"] == FIRST_DMA_QUEUE + WEIGHT_QUEUE]
    early = loads[np.cumsum(loads["bytes"]) <= room_bytes]
    loading_ps = float((early["end"] - early["start"]).sum())
    waits_ps = dict(zip(UNITS, solo.critical_ps(), strict=True))
    if not options.stored_bits:
        return min(loading_ps, waits_ps["dma"])
    engine, per_s = widener(spec)
    in_each_lane = 8 * int(early["bytes"].sum()) / options.stored_bits / spec["core.partitions"]
    return min(max(loading_ps, in_each_lane / per_s * SECOND), waits_ps["dma"] + waits_ps[engine])
