"""Running jobs in processes of their own, so that a crash costs one job.

multiprocessing would import the caller's script again in each, and its pools break as a whole.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from pathlib import Path

from cyclebed.studies.executors.jobs import Job, Outcome

Finished = Generator[tuple[int, Outcome], None, None]
"""Each job's number and outcome, as they come. Closing it stops the rest."""

_SERVE = "from cyclebed.studies.executors.child import serve; serve()"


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
        self._all: set[subprocess.Popen[bytes]] = set()
        self._idle: list[subprocess.Popen[bytes]] = []
        self._is_closed = False

    def run(self, job: Job) -> Outcome:
        with self._lock:
            if self._is_closed:
                return {"error": "The study was stopped."}
            process = self._idle.pop() if self._idle else _start()
            self._all.add(process)
        answer = _ask(process, job)
        with self._lock:
            # What a user's modules remember must not reach the next point.
            is_kept = bool(answer) and not job.runs_users_code and not self._is_closed
            if is_kept:
                self._idle.append(process)
            else:
                self._all.remove(process)
        if not is_kept:
            _end(process)
        return answer or {"error": _death(process.returncode)}

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._all:
                process.kill()
            while self._idle:
                _end(self._idle.pop())


def _start() -> "subprocess.Popen[bytes]":
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "PYTHONHASHSEED": "0",  # a script that walks a set does so in one order everywhere
        "OPENBLAS_NUM_THREADS": "1",
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _SERVE],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment,
        start_new_session=True,  # Ctrl-C is for the caller alone
    )  # fmt: skip


def _ask(process: "subprocess.Popen[bytes]", job: Job) -> Outcome | None:
    """The answer, or nothing if the process died first."""
    assert process.stdin
    assert process.stdout
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        process.stdin.write(pickle.dumps(job))
        process.stdin.flush()
        answer: Outcome = pickle.load(process.stdout)
        return answer
    return None


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), process:  # which closes its pipes, and waits
        pass


def _death(status: int) -> str:
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"Its process died ({how}). It may have run out of memory, or a script ended it."


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
