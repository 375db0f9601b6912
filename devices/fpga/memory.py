"""A device's memory banks, and the DMA queues between them and the host."""

from collections import deque
from collections.abc import Sequence

from cyclebed.devices.capacity import Capacity
from cyclebed.devices.spec import Spec
from cyclebed.sim.clock import Action
from cyclebed.sim.link import Link, transfer_together
from cyclebed.sim.recorder import Recorder


class CardLink(Link):
    def abort_all(self) -> None:
        for transfer in list(self._transfers):
            self.abort(transfer)


class MemoryBank(CardLink):
    """A DDR bank, an HBM pseudo-channel or a block of on-chip RAM."""

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        kind: str,
        bytes_per_s: float,
        size_bytes: int,
        number: int,
    ) -> None:
        super().__init__(recorder, name, kind, bytes_per_s)
        self.kind, self.number = kind, number
        """Among those of its kind."""
        self.tag = name.rpartition("/")[2]
        self.capacity = Capacity(f"bank {self.tag}", recorder.memory(name, kind, size_bytes))


class DmaQueue:
    """One direction of the PCIe link. It moves one buffer at a time, each after a fixed set-up."""

    def __init__(self, recorder: Recorder, name: str, spec: Spec, *, to_card: bool) -> None:
        kind = "pcie_in" if to_card else "pcie_out"
        factor = 1 if to_card else spec.peek("pcie.return_factor")
        self.link = CardLink(recorder, f"{name}/{kind}", kind, spec.peek("pcie.bandwidth") * factor)
        self._figures = ("pcie.bandwidth",) if to_card else ("pcie.bandwidth", "pcie.return_factor")
        self._recorder = recorder
        self._spec = spec
        self._line: deque[tuple[int, Sequence[MemoryBank], Action]] = deque()
        self._timer: int | None = None

    def move(self, size_bytes: int, banks: Sequence[MemoryBank], done: Action) -> None:
        """Copy a buffer that is spread evenly over `banks`."""
        self._line.append((size_bytes, banks, done))
        if len(self._line) == 1:
            self._set_up()

    def abort(self) -> None:
        """Drop all copies, and tell nobody. The banks have to drop their side of them too."""
        if self._timer is not None:
            self._recorder.clock.cancel(self._timer)
            self._timer = None
        self.link.abort_all()
        self._line.clear()

    def _set_up(self) -> None:
        self._spec.use(*self._figures)
        self._started_ps = self._recorder.clock.now
        self._timer = self._recorder.clock.after(self._spec.whole("pcie.latency"), self._transfer)

    def _transfer(self) -> None:
        self._timer = None
        size_bytes, banks, _ = self._line[0]
        rate = self.link.bytes_per_s
        parts = [(bank, size_bytes / len(banks), rate / len(banks)) for bank in banks]
        transfer_together([(self.link, size_bytes, rate), *parts], self._finish)

    def _finish(self) -> None:
        self._recorder.span(self.link.name, "copy", self._started_ps, self._recorder.clock.now)
        done = self._line.popleft()[2]
        if self._line:
            self._set_up()
        done()
