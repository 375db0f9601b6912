"""API functions for job requests, which version 1 calls inference requests."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cyclebed.runtimes.larod import jobs
from cyclebed.runtimes.larod.connection import API, connected, larodConnection
from cyclebed.runtimes.larod.errors import Error, given, invalid, larodError
from cyclebed.runtimes.larod.handles import (
    copies,
    larodJobRequest,
    larodMap,
    larodModel,
    larodTensor,
    live,
    params_of,
    release,
)
from cyclebed.runtimes.larod.lanes import DEFAULT_PRIORITY
from cyclebed.sim.ref import Ref
from cyclebed.sim.threads import current_thread

larodRunJobCallback = Callable[[Any, larodError | None], object]
larodRunInferenceCallback = larodRunJobCallback
larodInferenceRequest = larodJobRequest

_Tensors = Sequence[larodTensor] | None

_TOP_PRIORITY = 100


def _request(
    model: larodModel | None,
    inputs: tuple[_Tensors, int],
    outputs: tuple[_Tensors, int],
    params: larodMap | None,
) -> larodJobRequest:
    return larodJobRequest(
        live(model, "model").model,
        copies(*inputs, "inputTensors"),
        copies(*outputs, "outputTensors"),
        params_of(params),
    )


@API.plain(on_failure=None)
def larodCreateJobRequest(
    model: larodModel | None,
    inputTensors: _Tensors,
    numInputs: int,
    outputTensors: _Tensors,
    numOutputs: int,
    params: larodMap | None,
    error: Error = None,
) -> larodJobRequest | None:
    """A request with copies of all it is given. Changing a tensor later does not change it."""
    return _request(model, (inputTensors, numInputs), (outputTensors, numOutputs), params)


@API.plain(on_failure=None)
def larodCreateInferenceRequest(
    model: larodModel | None,
    inputTensors: _Tensors,
    numInputs: int,
    outputTensors: _Tensors,
    numOutputs: int,
    error: Error = None,
) -> larodJobRequest | None:
    return _request(model, (inputTensors, numInputs), (outputTensors, numOutputs), None)


@API.plain(on_failure=None)
def larodDestroyJobRequest(jobReq: Ref[larodJobRequest] | None) -> None:
    release(jobReq, larodJobRequest)


@API.plain(on_failure=False)
def larodSetJobRequestModel(
    jobReq: larodJobRequest | None, model: larodModel | None, error: Error = None
) -> bool:
    live(jobReq, "jobReq").model = live(model, "model").model
    return True


@API.plain(on_failure=False)
def larodSetJobRequestInputs(
    jobReq: larodJobRequest | None, tensors: _Tensors, numTensors: int, error: Error = None
) -> bool:
    live(jobReq, "jobReq").inputs = copies(tensors, numTensors, "tensors")
    return True


@API.plain(on_failure=False)
def larodSetJobRequestOutputs(
    jobReq: larodJobRequest | None, tensors: _Tensors, numTensors: int, error: Error = None
) -> bool:
    live(jobReq, "jobReq").outputs = copies(tensors, numTensors, "tensors")
    return True


@API.plain(on_failure=False)
def larodSetJobRequestParams(
    jobReq: larodJobRequest | None, params: larodMap | None, error: Error = None
) -> bool:
    live(jobReq, "jobReq").params = params_of(params)
    return True


@API.plain(on_failure=False)
def larodSetJobRequestPriority(
    jobReq: larodJobRequest | None, priority: int, error: Error = None
) -> bool:
    """Order an asynchronous job among those of its own session."""
    if not 0 <= priority <= _TOP_PRIORITY:
        raise invalid(f"priority is {priority}, but can be 0 to {_TOP_PRIORITY}.")
    live(jobReq, "jobReq").priority = priority
    return True


@API.plain(on_failure=False)
def larodRunJob(
    conn: larodConnection | None, jobReq: larodJobRequest | None, error: Error = None
) -> bool:
    conn, request = connected(conn), live(jobReq, "jobReq")
    begin = partial(jobs.run, conn, request, DEFAULT_PRIORITY)
    conn.wait_for(begin, f"its job on {request.model.backend.name}")
    return True


@API.plain(on_failure=False)
def larodRunJobAsync(
    conn: larodConnection | None,
    jobReq: larodJobRequest | None,
    callback: larodRunJobCallback | None,
    userData: object,
    error: Error = None,
) -> bool:
    """Queue a job. `callback(userData, error)` hears of its end, or of the service's refusal."""
    conn, request = connected(conn), live(jobReq, "jobReq")
    report = partial(given(callback, "callback"), userData)
    jobs.run(
        conn, request, request.priority, partial(conn.call_back, current_thread().in_call, report)
    )
    return True


larodDestroyInferenceRequest = API.alias(
    "larodDestroyInferenceRequest", larodDestroyJobRequest, jobReq="infReq"
)
larodSetInferenceRequestModel = API.alias(
    "larodSetInferenceRequestModel", larodSetJobRequestModel, jobReq="infReq"
)
larodSetInferenceRequestInputs = API.alias(
    "larodSetInferenceRequestInputs", larodSetJobRequestInputs, jobReq="infReq"
)
larodSetInferenceRequestOutputs = API.alias(
    "larodSetInferenceRequestOutputs", larodSetJobRequestOutputs, jobReq="infReq"
)
larodSetInferenceRequestPriority = API.alias(
    "larodSetInferenceRequestPriority", larodSetJobRequestPriority, jobReq="infReq"
)
larodRunInference = API.alias("larodRunInference", larodRunJob, jobReq="infReq")
larodRunInferenceAsync = API.alias("larodRunInferenceAsync", larodRunJobAsync, jobReq="infReq")
