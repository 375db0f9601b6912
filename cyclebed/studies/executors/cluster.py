"""Running jobs on a Dask cluster, whose workers share no files with us."""

import logging
import multiprocessing
import shutil
import tempfile
import threading
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cyclebed.devices.neuron.kernel import source
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import logger
from cyclebed.studies.executors.inputs import Inputs
from cyclebed.studies.executors.jobs import Job, Outcome, RunFailed, release
from cyclebed.studies.executors.processes import Finished, Processes

PATIENCE_S = 10

_UNPACKING = threading.Lock()


def run_on_cluster(jobs: Mapping[int, Job], inputs: Inputs, address: str) -> Finished:
    paths = {path for job in jobs.values() for path in job.files}
    contents = {path: inputs.content(path) for path in paths}
    with connected(address, inputs, contents) as cluster:
        numbers = {cluster.submit(job): number for number, job in jobs.items()}
        for future in _distributed().as_completed(numbers, loop=cluster.loop):
            yield numbers[future], cluster.outcome(future)


@contextmanager
def connected(
    address: str, inputs: Inputs, contents: Mapping[str, bytes] = {}
) -> Iterator["Cluster"]:
    """`contents` are files known to be needed. Others are read when a job names them."""
    _distributed()
    with _quiet_client(), _connect(address) as client:
        if not client.nthreads():
            logger.warning(f"The scheduler at {address} has no workers yet. Waiting for some.")
        yield Cluster(client, address, inputs, contents)


class Cluster:
    """Any thread may use it."""

    def __init__(
        self, client: Any, address: str, inputs: Inputs, contents: Mapping[str, bytes]
    ) -> None:
        self._client, self._address, self._inputs = client, address, inputs
        self.loop, self.threads = client.loop, sum(client.nthreads().values())
        self._lock, self._contents, self._luggage = threading.Lock(), dict(contents), None

    def submit(self, job: Job) -> Any:
        with self._lock, warnings.catch_warnings():
            if (new := job.files.keys() - self._contents) or not self._luggage:
                self._contents = self._contents | {x: self._inputs.content(x) for x in new}
                warnings.filterwarnings("ignore", "Sending large graph")
                # As a task, it stays with the scheduler. Scattered data dies with its workers.
                key = f"luggage-{uuid.uuid4().hex}"
                self._luggage = self._client.submit(Luggage, self._contents, release(), key=key)
            key = f"point-{uuid.uuid4().hex}"
            return self._client.submit(Luggage.run, self._luggage, job, key=key)

    def outcome(self, future: Any) -> Outcome:
        try:
            outcome: Outcome = future.result()
        except Exception as error:
            if future.status != "error":
                raise RunFailed(
                    f"The scheduler at {self._address} was lost. A sweep that has a folder "
                    "resumes when it is run again."
                ) from None
            return {"error": f"On the cluster: {type(error).__name__}: {error}"}
        return outcome

    def run(self, job: Job) -> Outcome:
        return self.outcome(self.submit(job))


class Luggage:
    """A study's files, which Dask hands to each worker once, and drops when the study is over.

    They are unpacked under a folder that stands for the sender's root.
    """

    def __init__(self, contents: Mapping[str, bytes], senders_release: str) -> None:
        self._contents, self._senders_release = contents, senders_release
        self._root = ""
        self._processes = Processes()

    def __reduce__(self) -> tuple[Any, ...]:
        return Luggage, (self._contents, self._senders_release)

    def run(self, job: Job) -> Outcome:
        if release() != self._senders_release:
            return {
                "error": f"A worker has cyclebed {release()}, and this is {self._senders_release}. "
                "Install the same on both."
            }
        with _UNPACKING:
            self._root = self._root or self._unpack()
        Path(folder := self._root + job.folder).mkdir(parents=True, exist_ok=True)
        moved = replace(job, scenario=_with_texts(job.scenario, self._moved), folder=folder)
        # Messages name the sender's paths, as they would have there.
        outcome: Outcome = _with_texts(
            self._processes.run(moved), lambda text: text.replace(self._root, "")
        )
        return outcome

    def _unpack(self) -> str:
        multiprocessing.current_process().daemon = False  # or it may start no processes
        scratch = _distributed().get_worker().local_directory  # Dask clears it after a crash too
        root = str(Path(tempfile.mkdtemp(prefix="cyclebed-", dir=scratch)).resolve())
        weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
        weakref.finalize(self, self._processes.close)
        for path, content in self._contents.items():
            file = Path(root + path)
            if not file.resolve().is_relative_to(root):
                raise InputError(f"{path} has more .. than folders. Name it without them.")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        return root

    def _moved(self, text: str) -> str:
        """The whole path of a file that came along leads to its copy."""
        path = kernel[0] if (kernel := source.split(text)) else Path(text)
        came_along = any(
            str(path / x) in self._contents for x in ("", "config.json", "model_index.json")
        )
        return self._root + text if came_along else text


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _distributed() -> Any:
    try:
        import distributed  # slow to import, and optional
    except ImportError:
        raise InputError(
            'A study on a cluster needs Dask: pip install "cyclebed[cluster]". Without a '
            "scheduler, it runs in processes on this machine."
        ) from None
    return distributed


@contextmanager
def _quiet_client() -> Iterator[None]:
    """Dask logs tracebacks for a lost scheduler, which we report in a sentence."""
    theirs = logging.getLogger("distributed.client")
    level = theirs.level
    theirs.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        theirs.setLevel(level)


def _connect(address: str) -> Any:
    try:
        return _distributed().Client(address, timeout=PATIENCE_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r} ({error}). Give the address that "
            "`dask scheduler` prints, like tcp://HOST:8786."
        ) from None
