"""The files that a scenario reads, which must travel with it and decide if it has changed."""

import hashlib
from pathlib import Path

from cyclebed.devices import catalog
from cyclebed.inputs.files import absent, opened, read_bytes
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.studies.executors.jobs import Job, Task, digest


class Inputs:
    """Those of all the runs of a study. Each file is digested once."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}
        self._machines: dict[str, bytes] = {}

    def job(self, settings: Scenario, task: Task, *arguments: object) -> Job:
        workloads = settings.workloads.values()
        machines = [each.type for each in settings.machines.values() if catalog.is_file(each.type)]
        for path in machines:
            if path not in self._machines:  # written out whole, so what it extends need not travel
                self._machines[path] = catalog.dump(catalog.load(path)).encode()
                self._digests[path] = digest(self._machines[path])
        others = [str(file) for each in workloads for file in each.files()]
        for path in others:
            if path not in self._digests:
                self._digests[path] = _digest_of(Path(path))
        files = {path: self._digests[path] for path in sorted({*machines, *others})}
        runs_code = any(x.script for x in workloads) or any(x.endswith(".py") for x in files)
        return Job(settings.resolved(), files, str(Path.cwd()), runs_code, task, arguments)

    def content(self, path: str) -> bytes:
        return self._machines.get(path) or read_bytes(Path(path))


def _digest_of(path: Path) -> str:
    if cause := absent(path):
        raise InputError(cause)
    with opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
