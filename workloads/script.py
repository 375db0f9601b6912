"""The `script` workload: a user's own host code, run as one process on each machine of a group."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from pydantic import Field

from cyclebed.inputs.files import read_text
from cyclebed.sim.errors import Deadlock, InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.threads import HostProcess
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.host import STAGES, Bed, check_plain
from cyclebed.workloads.settings import File, WorkloadTable


class ScriptTable(WorkloadTable):
    kind: Literal["script"]
    file: File
    params: dict[str, Any] = Field(default_factory=dict)
    env: dict[str, str | int | float] = Field(default_factory=dict)


def start_script(name: str, table: ScriptTable, group: Group, simulation: Simulation) -> None:
    recorder = simulation.recorder

    def run(main: Callable[..., object], process: HostProcess) -> None:
        main(Bed(simulation, name), **table.params)
        if others := [thread.name for thread in process.threads[1:]]:
            recorder.warn(
                f"{name}: main returned, which stopped {others[0]}. bed.join waits for it."
            )

    def check_measured() -> None:
        if table.slo and not any(log.owner == name for log in recorder.requests.values()):
            recorder.warn(f"{name} has an SLO, but measured nothing with bed.request.")
            recorder.request_log(name, STAGES)

    recorder.before_reading(check_measured)
    for machine in group.machines:
        main = _load_main(Path(table.file), table.params)  # anew, as each has its own globals
        process = HostProcess(f"{name} on {machine.name}", machine, table.env)
        simulation.scheduler.spawn(process, name, partial(run, main, process))


@contextmanager
def importable(table: ScriptTable) -> Iterator[None]:
    """Let the script import the modules beside it, as `python script.py` would."""
    sys.path.insert(0, home := str(Path(table.file).parent))
    try:
        yield
    finally:
        sys.path.remove(home)


def explain(error: BaseException, files: list[str]) -> InputError:
    """An exception in a user's script, with the last of their lines that it passed through."""
    homes = {Path(file).parent for file in files}
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).parent in homes]
    where = f"{theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ", ".join(files)
    kind = "" if isinstance(error, Deadlock) else f"{type(error).__name__}: "
    return InputError(f"{where}: {kind}{error}")


def _load_main(path: Path, params: dict[str, Any]) -> Callable[..., object]:
    source = read_text(path)
    module = ModuleType(f"cyclebed_script_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise explain(error, [str(path)]) from error
    main = getattr(module, "main", None)
    if not callable(main):
        raise InputError(f"{path}: a script needs a function main(bed, **params).")
    try:
        check_plain(main)
        inspect.signature(main).bind(None, **params)
    except TypeError as error:
        raise InputError(f"{path}: cannot call main(bed, **params): {error}") from None
    return main  # type: ignore[no-any-return]
