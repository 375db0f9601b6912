"""Running jobs on a Dask cluster, whose workers share no files with us."""

import json
import logging
import shutil
import tempfile
import threading
import uuid
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cyclebed.devices.neuron.kernel import source
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import logger
from cyclebed.studies.executors.inputs import Inputs
from cyclebed.studies.executors.jobs import Job, Outcome, release
from cyclebed.studies.executors.processes import Finished, Processes

PATIENCE_S = 10

_UNPACKING = threading.Lock()


def run_on_cluster(jobs: Mapping[int, Job], inputs: Inputs, address: str) -> Finished:
    distributed = _distributed()
    paths = {path for job in jobs.values() for path in job.files}
    contents = {path: inputs.content(path) for path in paths}
    with _quiet_client(), _connect(address) as client:
        if not client.nthreads():
            logger.warning(f"The scheduler at {address} has no workers yet. Waiting for some.")
        sweep = uuid.uuid4().hex
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # As a task, it stays with the scheduler. Scattered data would die with its workers.
            luggage = client.submit(Luggage, contents, release(), key=f"luggage-{sweep}")
        numbers = {
            client.submit(Luggage.run, luggage, job, key=(f"point-{sweep}", number)): number
            for number, job in jobs.items()
        }
        for future in distributed.as_completed(numbers, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:
                if future.status != "error":
                    raise InputError(
                        f"The scheduler at {address} was lost. A sweep that has a folder resumes "
                        "when it is run again."
                    ) from None
                outcome = {"error": f"On the cluster: {type(error).__name__}: {error}"}
            yield numbers[future], outcome


class Luggage:
    """A sweep's files, which Dask hands to each worker once, and drops when the sweep is over.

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
        moved = replace(job, scenario=self._moved(job.scenario), folder=folder)
        # Messages name the sender's paths, as they would have there.
        outcome: Outcome = json.loads(
            json.dumps(self._processes.run(moved)).replace(json.dumps(self._root)[1:-1], "")
        )
        return outcome

    def _unpack(self) -> str:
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

    def _moved(self, value: Any) -> Any:
        """With each whole path of a file that came along leading to its copy."""
        if isinstance(value, dict):
            return {key: self._moved(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._moved(each) for each in value]
        if isinstance(value, str):
            path = kernel[0] if (kernel := source.split(value)) else Path(value)
            if str(path) in self._contents or str(path / "config.json") in self._contents:
                return self._root + value
        return value


def _distributed() -> Any:
    try:
        import distributed  # slow to import, and optional
    except ImportError:
        raise InputError(
            'A sweep on a cluster needs Dask: pip install "cyclebed[cluster]". Without a '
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
