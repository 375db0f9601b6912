"""Conversations: each arrival opens one, and each later prompt holds all that was said before."""

from functools import partial
from itertools import count

from cyclebed.sim.requests import Request, RequestLog
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.arrivals import Admit
from cyclebed.workloads.distributions import draws, draws_ps
from cyclebed.workloads.llm.lengths import Sizer
from cyclebed.workloads.llm.table import LlmTable


class Conversations:
    """One ends after its last turn, or with a request that is not completed."""

    def __init__(
        self, table: LlmTable, log: RequestLog, simulation: Simulation, sizer: Sizer
    ) -> None:
        assert table.turns
        self._log, self._sizer, self._simulation = log, sizer, simulation
        self._turns = draws(table.turns, simulation.streams, f"{log.owner}/turns")
        self._thoughts_ps = draws_ps(table.think or "0 s", simulation.streams, f"{log.owner}/think")
        self._keys, self._shared_tokens = count(1), table.shared_prefix or 0

    def screen(self, request: Request) -> str:
        """A turn's own text is its `input_tokens` less the shared prefix, which comes only once."""
        history = request.prefix
        self._sizer(request)
        own_tokens, output_tokens = request.values
        own_tokens = max(own_tokens - self._shared_tokens, 1 if history else 0)
        if not history:
            history, request.turns_left = request.prefix, next(self._turns) - 1
        said = [*history, (next(self._keys), own_tokens)]
        request.values = sum(tokens for _, tokens in said), output_tokens
        request.prefix = [*said, (next(self._keys), output_tokens)]
        return self._sizer.check(request)

    def follow_up(self, request: Request, admit: Admit) -> bool:
        if not request.turns_left:
            return False
        clock, end_ps = self._simulation.clock, self._simulation.end_ps
        due_ps = clock.now + next(self._thoughts_ps)
        if end_ps is None or due_ps < end_ps:
            clock.at(due_ps, partial(self._ask, request, admit))
        return True

    def _ask(self, earlier: Request, admit: Admit) -> None:
        request = self._log.arrive(self._simulation.clock.now)
        request.prefix, request.turns_left = earlier.prefix, earlier.turns_left - 1
        admit(request)
