"""The HBM switch: a row of groups, each with a few channels and ports, joined by lateral links."""

from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import fmean

from cyclebed.devices.fpga.memory import CardLink, MemoryBank
from cyclebed.devices.spec import Spec
from cyclebed.models.shapes import ceil_div
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import Recorder


class HbmSwitch:
    def __init__(self, recorder: Recorder, device: str, spec: Spec) -> None:
        self._recorder, self._device, self._spec = recorder, device, spec
        self.homes: dict[Hashable, int] = {}
        """The group that each port of the loaded design is attached to."""
        self.links: dict[tuple[int, int], CardLink] = {}
        """From one group to its neighbour. Only those that are crossed."""

    def route(
        self, port: Hashable, banks: Sequence[MemoryBank], chosen: int | None, *, writes: bool
    ) -> dict[CardLink, float]:
        """The share of a port's bytes that crosses each link. These add up to its mean hops."""
        each = self._spec.whole("hbm.switch_channels")
        groups = [bank.number // each for bank in banks]
        if port not in self.homes or chosen is not None:
            self.homes.pop(port, None)
            self.homes[port] = self._attach(groups, chosen, each)
        home, shares = self.homes[port], dict[CardLink, float]()
        for group in groups:
            start, end = (home, group) if writes else (group, home)
            step = 1 if end > start else -1
            for here in range(start, end, step):
                link = self._link(here, here + step, banks[0].bytes_per_s)
                shares[link] = shares.get(link, 0) + 1 / len(groups)
        return shares

    def _attach(self, groups: list[int], chosen: int | None, each: int) -> int:
        """As the linker does, to the free port that is nearest to the middle of its channels."""
        count = max(ceil_div(self._spec.whole("hbm.banks"), each), max(groups) + 1)
        taken, middle = Counter(self.homes.values()), fmean(groups)
        if chosen is None:
            if len(self.homes) >= count * each:
                self._recorder.warn(
                    f"The design has more ports on HBM than the {count * each} of the switch. It "
                    "cannot be linked as it is, and ports that share one would be slower than "
                    "here. Bundle arguments, or use fewer CUs."
                )
            return min(range(count), key=lambda group: (taken[group] // each, abs(group - middle)))
        if chosen >= count:
            raise InputError(f"switch = {chosen}, but the HBM switch has groups 0 to {count - 1}.")
        if taken[chosen] >= each:
            raise InputError(f"switch = {chosen} is given to more ports than the {each} it has.")
        return chosen

    def _link(self, start: int, end: int, bank_bytes_per_s: float) -> CardLink:
        if (start, end) not in self.links:
            spec, name = self._spec, f"{self._device}/lateral{start}-{end}"
            bytes_per_s = spec["hbm.lateral_links"] * bank_bytes_per_s / spec["hbm.efficiency"]
            self.links[start, end] = CardLink(self._recorder, name, "lateral", bytes_per_s)
        return self.links[start, end]
