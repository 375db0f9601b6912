"""Whether a part of a machine works, and how well."""

from math import prod

from cyclebed.sim.clock import Action


class Health:
    """Faults may overlap. A part is down until the last has passed, and slowdowns multiply."""

    is_down = False
    slowdown = 1.0
    """By how much work that starts now takes longer."""

    def __init__(self) -> None:
        self.watchers: list[Action] = []
        """Called when it goes down, and when it comes back."""
        self.on_speed: Action = lambda: None
        """For work that advances in bulk, which would miss a change of speed."""
        self._outages = 0
        self._factors: list[float] = []

    def fail(self) -> None:
        self._count(+1)

    def recover(self) -> None:
        self._count(-1)

    def begin_fault(self, slowdown: float | None) -> None:
        """Without a slowdown, it goes down."""
        if slowdown:
            self._factors.append(slowdown)
            self._change_speed()
        else:
            self.fail()

    def end_fault(self, slowdown: float | None) -> None:
        if slowdown:
            self._factors.remove(slowdown)
            self._change_speed()
        else:
            self.recover()

    def _change_speed(self) -> None:
        self.slowdown = prod(self._factors)
        self.on_speed()

    def _count(self, outages: int) -> None:
        self._outages += outages
        if self.is_down != bool(self._outages):
            self.is_down = bool(self._outages)
            for watch in self.watchers:
                watch()
