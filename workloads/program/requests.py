"""What counts as a program's request: an execution, a job, or an allocation of CUs."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from cyclebed.runtimes import nrt
from cyclebed.runtimes.native import polling
from cyclebed.runtimes.native.calls import Arguments
from cyclebed.runtimes.native.processes import Process, Thread
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.requests import RequestLog, Status
from cyclebed.workloads import host
from cyclebed.workloads.program.pace import Pace
from cyclebed.workloads.program.setup import Setup

Call = Callable[[], Any]
End = Callable[..., None]


class Requests:
    """Those of the first model, or of all CUs, are the workload's own. Others are listed apart.

    If it `may_restart`, the run is measured from the first of them, and all before is set-up.
    """

    STAGES = host.STAGES

    def __init__(self, name: str, recorder: Recorder, setup: Setup, *, may_restart: bool) -> None:
        self._name, self._recorder, self._setup = name, recorder, setup
        self._may_restart = may_restart and not recorder.warmup_ps
        self._logs: dict[object, RequestLog] = {}
        self.first_ps: int | None = None

    def invoke(
        self, thread: Thread, name: str, body: Callable[..., Any], arguments: Arguments
    ) -> Any:
        named = {"lnc_idx": arguments.pop("lnc_idx")} if "lnc_idx" in arguments else {}

        def call() -> Any:  # with any argument that a watcher has replaced
            return body(*arguments.values(), **named)

        return watch(self, thread, name, call, arguments) if (watch := _watcher(name)) else call()

    def _begin(
        self, process: Process, what: str, variant: object = None, *, is_apart: bool = False
    ) -> End:
        """`variant` tells apart models of one name, such as those of two batch sizes."""
        recorder, machine = self._recorder, process.host.machine
        if self.first_ps is None:
            self.first_ps = recorder.clock.now
            if self._may_restart:
                recorder.end_warmup()
        if (log := self._logs.get((what, variant))) is None:
            log = self._logs[what, variant] = self._new_log(what, is_apart=is_apart)
        request = log.arrive(recorder.clock.now)

        def end(reason: str = "", status: Status = Status.FAILED, served_ps: int = 0) -> None:
            marks_ps: list[float] = [served_ps or request.arrival_ps, recorder.clock.now]
            log.finish(
                [request], machine.name, status if reason else Status.COMPLETED, marks_ps, reason
            )

        return end

    def _new_log(self, what: str, *, is_apart: bool) -> RequestLog:
        taken, apart = {log.name for log in self._logs.values()}, f"{self._name}: {what}"
        names = [self._name, apart, *(f"{apart} {n + 2}" for n in range(len(taken)))]
        name = next(each for each in names[1 if is_apart else 0 :] if each not in taken)
        is_new = name not in self._recorder.requests  # the group's other machines share it
        log = self._recorder.request_log(name, self.STAGES, self._name)
        if is_new:
            log.may_be_abandoned = True
            Pace(log, self._recorder)
        return log

    def _failure(self) -> str:
        return self._recorder.last_failure.status if self._recorder.last_failure else "failed"

    def loaded(self, thread: Thread, name: str, call: Call, arguments: Arguments) -> Any:
        if callback := arguments.get("callback"):
            arguments["callback"] = lambda model, *rest: callback(self._with_outputs(model), *rest)
        result = call()
        if name.startswith("nrt") and result == nrt.NRT_SUCCESS:
            self._with_outputs(arguments["model"].value)
        return result if isinstance(result, int) else self._with_outputs(result)

    def _with_outputs(self, model: Any) -> Any:
        if model:
            self._setup.give_outputs(model, _name_of(model))
        return model

    def executed(self, thread: Thread, name: str, call: Call, arguments: Arguments) -> Any:
        if not _is_live(arguments["model"]):
            return call()
        end = self._begin(thread.process, *_identity(arguments["model"]))
        end("" if (status := call()) == nrt.NRT_SUCCESS else status.name)
        return status

    def scheduled(self, thread: Thread, name: str, call: Call, arguments: Arguments) -> Any:
        """Any asynchronous call of nrt, of which only an execution is a request."""
        process, model = thread.process, arguments.get("model")
        if (status := call()) == nrt.NRT_QUEUE_FULL:
            polling.skip(thread, (name, model), name)
        if status != nrt.NRT_SUCCESS:
            return status
        end = model and self._begin(process, *_identity(model))
        process.outstanding += 1

        def ended(status: nrt.NRT_STATUS) -> None:
            process.outstanding -= 1
            process.supervisor.note_change()
            if end:
                end("" if status == nrt.NRT_SUCCESS else status.name)

        arguments["ret"].listener = ended
        return status

    def polled(self, thread: Thread, name: str, call: Call, arguments: Arguments) -> Any:
        *question, out = arguments.values()
        if (status := call()) == nrt.NRT_SUCCESS and out.value is not True:
            polling.skip(thread, (*question, out.value), name)
        thread.is_polling = True
        return status

    def ran_job(self, thread: Thread, name: str, call: Call, arguments: Arguments) -> Any:
        request = list(arguments.values())[1]
        if not _is_live(request):
            return call()
        prepares = request.model.backend.preprocesses
        what, variant = ("preprocessing", None) if prepares else _identity(request.model)
        end = self._begin(thread.process, what, variant, is_apart=prepares)
        if callback := arguments.get("callback"):

            def heard(data: int, error: Any) -> None:
                end(getattr(error.code, "name", "failed") if error else "")
                callback(data, error)

            arguments["callback"] = heard
        if not (is_done := call()) or not callback:
            end("" if is_done else self._failure())
        return is_done

    def allocated(self, thread: Thread, name: str, call: Call, arguments: Arguments) -> Any:
        """It queues until the call returns, and is served until the last of its CUs is released."""
        process, context = thread.process, arguments["context"]
        is_setup = "WithLoad" in name and self.first_ps is None
        end = None if is_setup else self._begin(process, "CUs")
        result = call()
        end = end or self._begin(process, "CUs")
        if result < 0:
            end(self._failure(), Status.REJECTED)
            return result
        *_, given = arguments.values()
        service_id = getattr(given, "cuResources", [given])[0].allocServiceId
        holds = process.state(_holds).setdefault(context, {})
        holds[service_id] = partial(end, served_ps=thread.clock.now)
        return result

    def released(self, thread: Thread, name: str, call: Call, arguments: Arguments) -> Any:
        context, result = arguments["context"], call()
        holds = thread.process.state(_holds).get(context, {})
        for gone in sorted(holds.keys() - {x.service_id for x in getattr(context, "channels", ())}):
            holds.pop(gone)()
        return result


@cache
def _watcher(function: str) -> Callable[..., Any] | None:
    watchers = {
        r"nrt_load|larodLoadModel": Requests.loaded,
        r"nrt_execute": Requests.executed,
        r"nrta_(\w+_schedule|tensor_)": Requests.scheduled,
        r"nrta_(is_completed|get_sequence)": Requests.polled,
        r"larodRun": Requests.ran_job,
        r"xrm\w*Alloc(?!ation)": Requests.allocated,
        r"xrm(\w*Release|DestroyContext)": Requests.released,
    }
    return next((each for pattern, each in watchers.items() if re.match(pattern, function)), None)


def _holds(process: Process) -> dict[object, dict[int, End]]:
    holds: dict[object, dict[int, End]] = {}
    process.on_end.append(partial(_release_all, holds))
    return holds


def _release_all(holds: dict[object, dict[int, End]]) -> None:
    for end in (end for each in holds.values() for end in each.values()):
        end()


def _is_live(handle: Any) -> bool:
    return handle is not None and not handle.is_freed


def _name_of(model: Any) -> str:
    return str(
        model.executable.graph.name if isinstance(model, nrt.nrt_model_t) else model.model.name
    )


def _identity(model: Any) -> tuple[str, object]:
    """The same for all loads of one file on one kind of device."""
    if isinstance(model, nrt.nrt_model_t):
        executable = model.executable
        return _name_of(model), (tuple(executable.graph.inputs), repr(executable.options))
    return model.name, (model.content, model.backend)
