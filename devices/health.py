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

    def slow_down(self, factor: float) -> None:
        self._factors.append(factor)
        self._change_speed()

    def speed_up(self, factor: float) -> None:
        self._factors.remove(factor)
        self._change_speed()

    def _change_speed(self) -> None:
        self.slowdown = prod(self._factors)
        self.on_speed()

    def _count(self, outages: int) -> None:
        self._outages += outages
        if self.is_down != bool(self._outages):
            self.is_down = bool(self._outages)
            for watch in self.watchers:
                watch()
