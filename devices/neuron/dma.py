"""A NeuronCore's DMA engines, which move tiles between HBM and SBUF."""

from collections import deque
from collections.abc import Callable
from math import ceil

import numpy as np

from cyclebed.devices.neuron.hbm import HbmStack
from cyclebed.devices.neuron.instructions import Dma
from cyclebed.devices.spec import Spec
from cyclebed.sim.link import Transfer
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND

Done = Callable[[int], None]
"""Called when a transfer ends, with the time at which it started."""


def efficiency(spec: Spec, run_bytes: int) -> float:
    """The share of the engines' bandwidth that one queue reaches with runs of that length."""
    sizes, shares = zip(*spec.value("dma.efficiency"), strict=True)
    # Below the curve's first point a run costs the same time, however short it is.
    return float(np.interp(run_bytes, (0, *sizes), (0, *shares)))


class DmaEngines:
    """Each engine serves a fixed range of partitions, so all work on one transfer at a time.

    A queue offers one transfer at a time, and so the queues take turns. Short runs are slow
    for want of descriptors, which a queue goes on fetching while it waits for its turn. So the
    slowness of one queue hides behind the transfers of others, as AWS's matrix products show.
    """

    def __init__(self, recorder: Recorder, core_name: str, spec: Spec, stack: HbmStack) -> None:
        self.name = f"{core_name}/dma"
        self.meter = recorder.meter(self.name, "dma")
        self._clock = recorder.clock
        self._spec = spec
        self._stack = stack
        self._line: deque[tuple[Dma, Done, int]] = deque()
        self._transfer: Transfer | None = None
        self._started_ps = self._settled_ps = 0
        self._rates: dict[Dma, tuple[float, float]] = {}
        recorder.before_reading(self._settle)

    def bytes_per_s(self, work: Dma) -> float:
        """The rate of a transfer that has the engines and HBM to itself."""
        return self._peak_bytes_per_s(work) * efficiency(self._spec, work.run_bytes)

    def submit(self, work: Dma, done: Done) -> None:
        self._line.append((work, done, self._clock.now))
        if self._transfer is None:
            self._start()

    def reset(self) -> None:
        """Drop all transfers."""
        self._settle()
        if self._transfer:
            self._stack.abort(self._transfer)
        self._transfer = None
        self._line.clear()

    def _peak_bytes_per_s(self, work: Dma) -> float:
        """The fullest engine sets it."""
        spec = self._spec
        partitions = min(work.partitions, ceil(spec["core.partitions"] / spec["dma.engines"]))
        return spec["dma.engine_bandwidth"] * work.size_bytes / (partitions * work.partition_bytes)

    def _start(self) -> None:
        work, _, offered_ps = self._line[0]
        if work not in self._rates:
            self._rates[work] = self.bytes_per_s(work), self._peak_bytes_per_s(work)
        rate, peak = self._rates[work]
        self._started_ps = self._settled_ps = now = self._clock.now
        if now > offered_ps:
            fetching_s = work.size_bytes / rate - (now - offered_ps) / SECOND
            rate = work.size_bytes / max(fetching_s, work.size_bytes / peak)
        self._transfer = self._stack.transfer(work.size_bytes, self._finish, rate)

    def _finish(self) -> None:
        self._settle()
        started_ps, self._transfer = self._started_ps, None
        done = self._line.popleft()[1]
        if self._line:
            self._start()
        done(started_ps)

    def _settle(self) -> None:
        if self._transfer:
            now = self._clock.now
            self.meter.add(self._settled_ps, now, now - self._settled_ps)
            self._settled_ps = now
