"""Which requests count as goodput: those that, each taken alone, meet every bound of the SLO."""

from collections import Counter
from collections.abc import Sequence
from math import ceil

from cyclebed.sim.requests import Request, Slo
from cyclebed.workloads.llm.slots import Slot


class Goodness:
    """A bound on the gaps between tokens is applied to the request's own gaps, by its statistic."""

    def __init__(self, slo: Slo, step_tokens: float) -> None:
        """The tokens that one decode step gives a request come together, and so make one gap."""
        self._step_tokens = step_tokens
        self._bounds: list[tuple[str, int]] = []
        self._tails: list[tuple[int, float, Counter[int]]] = []
        """A bound on gaps, the share that may be longer, and each request's count of those."""
        for name, bound_ps in slo.bounds_ps.items():
            measure, _, statistic = name.rpartition("_")
            if measure != "itl" or statistic == "mean":
                self._bounds.append((measure, bound_ps))
            else:
                share = 0 if statistic == "max" else 1 - float(statistic[1:]) / 100
                self._tails.append((bound_ps, share, Counter()))

    def note_gaps(self, each_ps: float, count: int, slots: Sequence[Slot]) -> None:
        for bound_ps, _, long_gaps in self._tails:
            if each_ps > bound_ps:
                for slot in slots:
                    for request in slot.batch or ():
                        long_gaps[request.id] += count

    def judge(self, request: Request, first_token_ps: float, end_ps: int) -> bool:
        """Once, when it ends."""
        later_tokens, decoding_ps = max(request.values[1] - 1, 1), end_ps - first_token_ps
        gaps = ceil(later_tokens / self._step_tokens)
        times_ps = {
            "": end_ps - request.arrival_ps,
            "ttft": first_token_ps - request.arrival_ps,
            "tpot": decoding_ps / later_tokens,
            "itl": decoding_ps / gaps,
        }
        met = [times_ps[measure] <= most_ps for measure, most_ps in self._bounds]
        met += [long_gaps.pop(request.id, 0) <= share * gaps for _, share, long_gaps in self._tails]
        return all(met)
