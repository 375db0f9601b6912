"""One run of a study, as it is sent to a process and comes back."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cyclebed.devices.families import FAMILIES
from cyclebed.inputs.plugins import installed
from cyclebed.sim.errors import InputError

Outcome = dict[str, Any]
"""What the task gave, or else an `error`, with `is_refusal` if the scenario is at fault."""
Task = Callable[..., Outcome]
"""A function at the top of a module. It takes a scenario, and a job's `arguments`."""

_DECIDE_RESULTS = (
    "sim", "inputs", "models", "devices", "runtimes", "workloads", "reports", "scenario", "studies",
)  # fmt: skip


class RunFailed(InputError):
    """A run was lost through no fault of its scenario, so a study cannot go on without it."""


@dataclass(frozen=True)
class Job:
    scenario: dict[str, Any]
    """Resolved, so with whole paths."""
    files: dict[str, str]
    """The digest of each file that it reads, by path."""
    folder: str
    """The working folder, from which a script's own paths start."""
    runs_users_code: bool
    task: Task
    arguments: tuple[object, ...]

    @property
    def key(self) -> str:
        """The same for two jobs of one task and arguments only if they must give the same."""
        return digest(json.dumps([release(), self.scenario, self.files]).encode())


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@cache
def release() -> str:
    """Our version, with a digest of the code and the catalog: two checkouts may share a number."""
    modules = [*(import_module(f"cyclebed.{name}") for name in _DECIDE_RESULTS), *installed()]
    roots = [Path(getattr(each, "__path__", [each.__file__])[0]) for each in modules]
    roots += filter(None, (family.catalog for family in FAMILIES.values()))
    whole = hashlib.sha256()
    for root in roots:
        for file in sorted([root, *root.rglob("*")], key=Path.as_posix):
            if file.suffix in (".py", ".toml", ".json") and file.is_file():
                whole.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return f"{version('cyclebed')}+{whole.hexdigest()[:10]}"
