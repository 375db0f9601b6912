"""Where the runs of a plan, or of replications, are made. What they give does not depend on it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeVar

from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.studies.executors import cluster
from cyclebed.studies.executors.inputs import Inputs
from cyclebed.studies.executors.jobs import Job, Outcome, RunFailed, Task
from cyclebed.studies.executors.processes import Processes, cores

PATIENCE_S = 2.0
"""A study that is over by then is not worth starting a process for."""

T = TypeVar("T")
R = TypeVar("R")


def check(jobs: int | None, scheduler: str | None) -> None:
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise InputError(f"jobs = {jobs!r} must be a whole number of at least 1.")
    if jobs and scheduler:
        raise InputError("jobs counts processes on this machine. With a scheduler, leave it out.")


@contextmanager
def executing(settings: Scenario, jobs: int | None, scheduler: str | None) -> Iterator["Executor"]:
    """For runs that are variations of `settings`."""
    check(jobs, scheduler)
    inputs = Inputs()
    with ExitStack() as stack:
        if scheduler:
            workers = stack.enter_context(cluster.connected(scheduler, inputs))
            yield Executor(inputs, workers.run, workers.threads, is_remote=True)
        else:
            processes = stack.enter_context(closing(Processes()))
            # A user's script may print, or keep things, for its own process.
            has_script = any(table.script for table in settings.workloads.values())
            yield Executor(inputs, processes.run, 0 if has_script else (jobs or cores()) - 1)


class Executor:
    """The caller's thread simulates by itself. Each of `helpers` more sends its runs away."""

    def __init__(
        self, inputs: Inputs, send: Callable[[Job], Outcome], helpers: int, is_remote: bool = False
    ) -> None:
        self._inputs, self._send, self._helpers, self._is_remote = inputs, send, helpers, is_remote
        self._owner, self._is_mapping = threading.current_thread(), False
        self._helped_from_s = time.monotonic() + (0 if is_remote else PATIENCE_S)

    def run(self, task: Task, settings: Scenario, *arguments: object) -> Outcome:
        if threading.current_thread() is self._owner and not self._is_remote:
            return task(settings, *arguments)
        outcome = self._send(self._inputs.job(settings, task, *arguments))
        if "error" in outcome:
            raise (InputError if outcome.get("is_refusal") else RunFailed)(outcome["error"])
        return outcome

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Side by side, for a function that spends its time in `run`. The caller takes the first.

        Of several errors, that of the earliest item is raised.
        """
        left = deque(enumerate(items))
        if self._is_mapping or len(left) < 2:
            return [function(item) for _, item in left]
        results: list[Any] = [None] * len(left)
        errors: dict[int, Exception] = {}
        lock, is_over = threading.Lock(), threading.Event()

        def take() -> tuple[int, T] | None:
            with lock:
                return left.popleft() if left and not (errors or is_over.is_set()) else None

        def work(taken: tuple[int, T] | None) -> None:
            while taken:
                try:
                    results[taken[0]] = function(taken[1])
                except Exception as error:
                    errors[taken[0]] = error
                taken = take()

        def help_out() -> None:
            is_over.wait(self._helped_from_s - time.monotonic())
            work(take())

        first, self._is_mapping = take(), True
        helpers = [threading.Thread(target=help_out, daemon=True) for _ in left][: self._helpers]
        try:
            for helper in helpers:
                helper.start()
            work(first)
        finally:
            is_over.set()
        for helper in helpers:
            helper.join()
        self._is_mapping = False
        if errors:
            raise errors[min(errors)]
        return results
