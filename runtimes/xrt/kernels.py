"""The functions that stand in for what kernels compute, and what they say a run costs."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from cyclebed.devices.fpga.ports import Port
from cyclebed.devices.machine import Machine
from cyclebed.inputs.validation import describe
from cyclebed.runtimes.xrt.handles import BufferObject
from cyclebed.sim.errors import InputError


class KernelModel(NamedTuple):
    function: Callable[..., Any] | None = None
    ports: Mapping[int, Port] = {}
    """By argument."""
    interval: float = 1
    """The cycles for each word, if it is free-running."""
    fifo_depth: int | None = None
    """Of the streams that it writes."""


KernelModels = dict[str, KernelModel]

_MAX_AMOUNT = 2**64


class _Settings(BaseModel):
    model_config = ConfigDict(defer_build=True)

    ports: dict[int, Port]


class Work(NamedTuple):
    cycles: float
    sizes_bytes: dict[int, int]
    """What passes through the port of each buffer, and through those streams that were named."""


def kernel_models(machine: Machine) -> KernelModels:
    """What was given to `bed.set_kernel`, by kernel name. All processes share them."""
    return machine.state(_no_models)


def kernel_model(
    function: Callable[..., Any] | None, ports: object, interval: float, fifo_depth: int | None
) -> KernelModel:
    """From the arguments of `bed.set_kernel`."""
    try:
        settings = _Settings.model_validate({"ports": ports or {}}).ports
    except ValidationError as error:
        raise InputError(f"set_kernel: {' '.join(describe(error, _Settings))}") from None
    for name, value in {
        "interval": interval,
        "fifo_depth": 1 if fifo_depth is None else fifo_depth,
    }.items():
        if not (isinstance(value, Real) and 1 <= float(value) < _MAX_AMOUNT):
            raise InputError(f"set_kernel: {name} = {value!r} must be a number of at least 1.")
    return KernelModel(function, settings, interval, fifo_depth)


def compute(
    machine: Machine, kernel: str, arguments: Mapping[int, object], streams: Iterable[int]
) -> Work:
    """Call the kernel's function, if it has one. Whatever that raises is passed on.

    It may give the bytes of its buffers, and of the arguments in `streams`.
    """
    buffers = {i: each for i, each in arguments.items() if isinstance(each, BufferObject)}
    sizes_bytes = {index: buffer.size_bytes for index, buffer in buffers.items()}
    function = kernel_models(machine).get(kernel, KernelModel()).function
    if function is None:
        machine.recorder.warn(
            f"The computing of kernel {kernel} is not timed: a run only streams each of its "
            f"buffers once. Give bed.set_kernel({kernel!r}, function) a function that returns "
            "the cycles of a run."
        )
        return Work(0, sizes_bytes)
    values = [
        buffers[index].on_card.expose()[:] if index in buffers else arguments.get(index)
        for index in range(max(arguments, default=-1) + 1)
    ]
    try:
        answer = function(*values)
    except Exception as error:
        error.add_note(f"This came from the function that set_kernel gave for {kernel}.")
        raise
    return _work(answer, sizes_bytes, set(streams), f"The function of kernel {kernel}")


def _work(answer: object, whole_sizes_bytes: dict[int, int], streams: set[int], who: str) -> Work:
    parts = answer if isinstance(answer, Mapping) else {"cycles": 0 if answer is None else answer}
    moved = parts.get("bytes", {})
    if parts.keys() - {"cycles", "bytes"} or not isinstance(moved, Mapping):
        raise InputError(
            f"{who} returned {answer!r:.80}. A mapping must be like "
            '{"cycles": 1000, "bytes": {0: 4096}}, where 0 is the index of an argument.'
        )
    sizes_bytes = dict(whole_sizes_bytes)
    for index, size_bytes in moved.items():
        if index not in sizes_bytes and index not in streams:
            raise InputError(f"{who} returned bytes for argument {index!r}, which is no buffer.")
        sizes_bytes[index] = math.ceil(_amount(size_bytes, f"the bytes of argument {index}", who))
    return Work(_amount(parts.get("cycles", 0), "its cycles", who), sizes_bytes)


def _amount(value: Any, what: str, who: str) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and 0 <= value < _MAX_AMOUNT):
        raise InputError(f"{who} returned {value!r:.80} as {what}, not a number from 0 to 2**64.")
    return float(value)


def _no_models(_: Machine) -> KernelModels:
    return {}
