"""Running jobs in processes of their own, so that a crash costs one job.

The standard library's pool would import the caller's script again in each. A pool breaks as a
whole, so each has one process.
"""

import os
import re
import sys
import threading
from collections.abc import Generator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import cache
from typing import Any

from cyclebed.studies.executors import child
from cyclebed.studies.executors.jobs import Job, Outcome

Finished = Generator[tuple[int, Outcome], None, None]
"""Each job's number and outcome, as they come. Closing it stops the rest."""

# With one seed, a script that walks a set does so in one order everywhere.
_ENVIRONMENT = {"PYTHONHASHSEED": "0", "OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}
_STOPPED = {"error": "The study was stopped."}


def run_locally(jobs: Mapping[int, Job], at_once: int | None) -> Finished:
    threads = ThreadPoolExecutor(at_once or cores())
    try:
        with closing(Processes()) as processes:
            numbers = {threads.submit(processes.run, job): number for number, job in jobs.items()}
            for future in as_completed(numbers):
                yield numbers[future], future.result()
    finally:
        threads.shutdown(cancel_futures=True)


class Processes:
    """One for each thread that is in `run`. They are kept, with the models that they mapped."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: list[Any] = []
        self._idle: list[Any] = []
        self._is_closed = False

    def run(self, job: Job) -> Outcome:
        import loky  # most runs start no process

        with self._lock:
            if self._is_closed:
                return _STOPPED
            if not self._idle:
                _start_trackers()
                start = {"initializer": child.prepare, "initargs": (os.getpid(),)}
                self._idle.append(loky.ProcessPoolExecutor(1, env=_ENVIRONMENT, **start))
                self._all.append(self._idle[-1])
            pool = self._idle.pop()
            future = pool.submit(child.perform, job)
        try:
            outcome: Outcome = future.result()
        except (CancelledError, RuntimeError) as error:
            codes = "".join(re.findall(r"\{(.+)\}", str(error)))  # as in {SIGKILL(-9)}
            how = re.sub(r"EXIT\((\d+)\)", r"exit status \1", codes) or error
            cause = "It may have run out of memory, or a script ended it."
            return _STOPPED if self._is_closed else {"error": f"Its process died ({how}). {cause}"}
        if job.runs_users_code:  # what its modules remember must not reach the next point
            pool.shutdown()
        else:
            self._idle.append(pool)
        return outcome

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for pool in self._all:
            pool.shutdown(kill_workers=True)


@cache
def _start_trackers() -> None:
    """These clear up after the pools. They must not import the working folder's files, or scold."""
    from multiprocessing import resource_tracker

    import loky.backend.resource_tracker

    before = dict(os.environ)
    os.environ.update(PYTHONSAFEPATH="1", PYTHONWARNINGS="ignore")
    try:
        resource_tracker.ensure_running()
        loky.backend.resource_tracker.ensure_running()
    finally:
        for name in ("PYTHONSAFEPATH", "PYTHONWARNINGS"):
            os.environ.pop(name)
        os.environ.update(before)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
