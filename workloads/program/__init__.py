"""The `program` workload: a user's compiled host code, run on each machine of a group."""

import signal
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import SECOND, format_time, ticks
from cyclebed.workloads import user_code
from cyclebed.workloads.backends.fpga import load_devices
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.fpga_kernel import XclbinFile
from cyclebed.workloads.program.setup import Setup
from cyclebed.workloads.settings import DOTTED, File, PositiveTime, WholePath
from cyclebed.workloads.workload import Workload

if TYPE_CHECKING:
    from cyclebed.runtimes.native.program import Program as Running

_GRACE_PS = 10 * SECOND


class Program(Workload):
    """A program that links libnrt, libxrm or liblarod."""

    SETTLES_QUICKLY: ClassVar[bool] = False

    kind: Literal["program"]
    command: Annotated[list[str | int | float], Field(min_length=1)]
    folder: Annotated[WholePath, Field(validate_default=True)] = "."
    """In which it runs."""
    env: dict[str, str | int | float] = Field(default_factory=dict)
    stop_after: PositiveTime | None = None
    xclbin: XclbinFile | None = None
    paths: Annotated[dict[str, WholePath], DOTTED] = Field(default_factory=dict)
    setup: File | None = None

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        from cyclebed.runtimes.native.build import built

        built()  # which names a platform that the rest cannot be imported on
        from cyclebed.runtimes.native.program import Program as Running
        from cyclebed.workloads.program.requests import Requests

        for fixed in (each for each in self.paths if not each.startswith("/")):
            raise InputError(f"paths: {fixed!r} must be a whole path, as the program has it.")
        if self.xclbin:
            load_devices(group, None, self.xclbin, simulation)
        recorder, endings = simulation.recorder, _endings(simulation)
        words, env = list(map(str, self.command)), {k: str(v) for k, v in self.env.items()}
        is_alone = len(group.others) == len(group.machines) == 1 and not group.is_shared
        made: list[Requests] = []
        for machine in group.machines:
            setup = Setup(self.setup, name, machine, simulation)
            made.append(requests := Requests(name, recorder, setup, may_restart=is_alone))
            running = Running(name, words, self.folder, env, self.paths, requests.invoke)
            simulation.clean_up.enter_context(closing(running))
            host = running.start(machine, simulation.scheduler)
            host.on_exit(partial(self._ended, name, running, simulation))
            endings.append(partial(_describe, name, machine.name, running, requests))
            if self.stop_after:
                for later_ps, number in ((0, signal.SIGTERM), (_GRACE_PS, signal.SIGKILL)):
                    time_ps = ticks(self.stop_after) + later_ps
                    timer = simulation.clock.at(time_ps, partial(_send, running, number))
                    host.on_exit(partial(_cancel, simulation, timer, time_ps))

        def check_measured() -> None:
            if self.slo and all(each.first_ps is None for each in made):
                recorder.warn(f"{name} has an SLO, but ran no model and held no CU.")
                recorder.request_log(name, Requests.STAGES)

        recorder.before_reading(check_measured)

    def files(self) -> Iterator[Path]:
        yield from user_code.named_in([self.command, self.env], Path(self.folder))
        yield from user_code.named_in([self.xclbin, *self.paths.values()], Path(self.folder))
        if self.setup:
            yield from user_code.files_of(Path(self.setup))

    def accuracy_family(self, spec: Any) -> str:
        return "script"

    @property
    def script(self) -> str:
        return self.setup or str(Path(self.folder, str(self.command[0])))

    def _ended(self, name: str, running: "Running", simulation: Simulation) -> None:
        now, status = simulation.clock.now, running.status
        is_stopped = self.stop_after and now >= ticks(self.stop_after)
        if not status or (status == -signal.SIGTERM and is_stopped) or running.is_closed:
            return
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
        if status == -signal.SIGKILL and is_stopped:
            how = f"did not end within {format_time(_GRACE_PS)} of SIGTERM, and was killed"
        after = f", after {running.last_call}" if running.last_call else ""
        simulation.recorder.warn(f"{name} {how} at {format_time(now)}{after}.")


def _endings(simulation: Simulation) -> list[Any]:
    """What describes each run of a program, in all workloads."""
    section = simulation.recorder.sections.setdefault("programs", _Section())
    assert isinstance(section, _Section)
    return section


class _Section(list[Any]):
    def __call__(self) -> list[dict[str, Any]]:
        return [describe() for describe in self]


def _describe(name: str, machine: str, running: "Running", requests: Any) -> dict[str, Any]:
    status = None if running.is_closed else running.status
    return {
        "workload": name,
        "machine": machine,
        "exit_status": 128 - status if status and status < 0 else status,
        "setup_s": None if requests.first_ps is None else requests.first_ps / SECOND,
    }


def _send(running: "Running", number: int) -> None:
    if running.first:
        running.first.signal(number)


def _cancel(simulation: Simulation, timer: int, time_ps: int) -> None:
    if simulation.clock.now < time_ps:
        simulation.clock.cancel(timer)
