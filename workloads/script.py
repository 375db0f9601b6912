"""The `script` workload: a user's own host code, run as one process on each machine of a group."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Literal

from pydantic import Field

from cyclebed.inputs.files import read_text
from cyclebed.sim.errors import Deadlock, InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.threads import HostProcess
from cyclebed.workloads import user_code
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.host import STAGES, Bed, check_plain
from cyclebed.workloads.settings import File
from cyclebed.workloads.workload import Workload


class Script(Workload):
    """Host code in a Python file, whose `main(bed, **params)` runs on each machine."""

    SETTLES_QUICKLY: ClassVar[bool] = False

    kind: Literal["script"]
    file: File
    params: dict[str, Any] = Field(default_factory=dict)
    env: dict[str, str | int | float] = Field(default_factory=dict)

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        recorder, path = simulation.recorder, Path(self.file)

        def run(main: Callable[..., object], process: HostProcess) -> None:
            main(Bed(simulation, name), **self.params)
            if others := [thread.name for thread in process.threads[1:]]:
                recorder.warn(
                    f"{name}: main returned, which stopped {others[0]}. bed.join waits for it."
                )

        def check_measured() -> None:
            if self.slo and not any(log.owner == name for log in recorder.requests.values()):
                recorder.warn(f"{name} has an SLO, but measured nothing with bed.request.")
                recorder.request_log(name, STAGES)

        recorder.before_reading(check_measured)
        sys.path.insert(0, str(path.parent))  # as `python script.py` would
        simulation.clean_up.callback(sys.path.remove, str(path.parent))
        for machine in group.machines:
            main = _load_main(path, self.params)  # anew, as each has its own globals
            process = HostProcess(f"{name} on {machine.name}", machine, self.env)
            simulation.scheduler.spawn(process, name, partial(run, main, process))

    def files(self) -> Iterator[Path]:
        yield from user_code.files_of(path := Path(self.file))
        yield from user_code.named_in([self.params, self.env], path.parent)

    @property
    def script(self) -> str:
        return self.file


def explain(error: BaseException, files: list[str]) -> InputError:
    """An exception in a user's script, with the last of their lines that it passed through."""
    homes = {Path(file).parent for file in files}
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).parent in homes]
    where = f"{theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ", ".join(files)
    kind = "" if isinstance(error, Deadlock) else f"{type(error).__name__}: "
    return InputError(f"{where}: {kind}{error}")


def load_module(path: Path) -> ModuleType:
    source = read_text(path)
    module = ModuleType(f"cyclebed_script_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise explain(error, [str(path)]) from error
    return module


def _load_main(path: Path, params: dict[str, Any]) -> Callable[..., object]:
    main = getattr(load_module(path), "main", None)
    if not callable(main):
        raise InputError(f"{path}: a script needs a function main(bed, **params).")
    try:
        check_plain(main)
        inspect.signature(main).bind(None, **params)
    except TypeError as error:
        raise InputError(f"{path}: cannot call main(bed, **params): {error}") from None
    return main  # type: ignore[no-any-return]
