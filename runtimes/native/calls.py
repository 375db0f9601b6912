"""A C call of a library's function, made as a call of the Python runtime's.

The C type of a parameter says how it crosses. What a signature cannot say is in the tables here.
"""

import os
import re
import struct
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

from cyclebed.runtimes import larod, nrt, xrm
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod.errors import error_of
from cyclebed.runtimes.native import abi, protocol
from cyclebed.runtimes.native.abi import POINTER, Type
from cyclebed.runtimes.native.layouts import BYTES, HANDLES, TEXT, Layouts, class_of, size_of
from cyclebed.runtimes.native.memory import BadPointer, Buffer
from cyclebed.runtimes.native.processes import Process, Thread
from cyclebed.runtimes.nrt.handles import Tensor
from cyclebed.sim.errors import InputError
from cyclebed.sim.ref import Ref
from cyclebed.sim.threads import Waiter, current_thread

Arguments = dict[str, Any]
Invoke = Callable[[Thread, str, Callable[..., Any], Arguments], Any]
"""Calls a function, by its C name, with its arguments by theirs."""

_MODULES = {"nrt": nrt, "xrm": xrm, "larod": larod}
_FREES = re.compile(r"Destroy|_destroy_|_free$|Disconnect|ClearError|nrta_cc_schedule")
"""These read the handle that a parameter points to. To all others it may be garbage."""
_FILLED = re.compile(r"Resource|ResInfor|CuStat$|_info_t$|_version_t$|_stats_t$")
_READ_ALL_THE_SAME = re.compile(r"Release\w* |CheckStatus cuRes")
"""Structs that are filled, by type, and those of them that are read, by function and parameter."""
_CALLER_FREES = re.compile(r"ByteSizes|Inputs$|Outputs$|CreateTensors|GetModels")
_SIZES = ("instance_info_len", "stats_size_in", "size")
"""One that follows a struct says how much of it the caller has."""
_READS_VARIABLES = re.compile(r"nrt_(init|load|get_\w+nc_count)|nrt_build_global_comm")
_NO_DESCRIPTOR = 2**31 - 1
_ERROR = Type("larodError", 1)


class _Parameter(NamedTuple):
    name: str
    kind: Type
    cross: Callable[["_Call", int], Any]


class _Function(NamedTuple):
    name: str
    library: str
    body: Callable[..., Any] | None
    parameters: list[_Parameter]
    words: struct.Struct
    returns: Type
    reads_variables: bool


class Out(Ref[Any]):
    """It writes through to the program, which for a status may be long after the call."""

    __slots__ = ("_write", "last", "listener")

    def __init__(self, write: Callable[[Any], object]) -> None:
        self._write, self.last = write, None
        self.listener: Callable[[Any], object] | None = None

    @property
    def value(self) -> Any:
        return self.last

    @value.setter
    def value(self, value: Any) -> None:
        self._write(value)
        self.last = value
        if self.listener:
            self.listener(value)


def answer(thread: Thread, invoke: Invoke, map_path: Callable[[str], str]) -> None:
    """The call for which that thread waits at the doorbell."""
    _, number, frame = thread.notice.arguments[:3]
    function = _function(number)
    thread.last_call = function.name
    word = _Call(thread, function, frame, map_path).make(invoke)
    thread.memory.write(frame, POINTER.pack(word))
    thread.answer(protocol.DONE)


class _Call:
    def __init__(
        self, thread: Thread, function: _Function, frame: int, map_path: Callable[[str], str]
    ) -> None:
        self._thread, self._function, self._map_path = thread, function, map_path
        self._memory, self._process, self._layouts = thread.memory, thread.process, Layouts(thread)
        self._words = thread.memory.unpack(function.words, frame)
        self._afterwards: list[Callable[[], object]] = []

    def make(self, invoke: Invoke) -> int:
        function, arguments = self._function, {}
        if function.reads_variables:
            _read_variables(self._process)
        if not function.body:
            return self._refuse()
        for index, parameter in enumerate(function.parameters):
            try:
                arguments[parameter.name] = parameter.cross(self, index)
            except BadPointer as error:
                raise BadPointer(error.address, self._what(index)) from None
        result = invoke(self._thread, function.name, function.body, arguments)
        try:
            for action in self._afterwards:
                action()
        except BadPointer as error:
            raise BadPointer(error.address, f"A pointer given to {function.name}") from None
        return self._returned(result, arguments)

    def _what(self, index: int) -> str:
        return f"In {self._function.name}, {self._function.parameters[index].name}"

    def _at(self, index: int) -> tuple[Type, int]:
        return self._function.parameters[index].kind, self._words[index]

    def _refuse(self) -> int:
        function, recorder = self._function, self._process.host.machine.recorder
        status = larod.LAROD_ERROR_JOB if function.library == "larod" else nrt.NRT_FAILURE
        reason = f"{function.name} is not simulated."
        recorder.calls[function.name].count += 1
        recorder.call_failed(function.name, status.name, reason, current_thread().name)
        if (
            function.library == "larod"
            and function.parameters[-1].name == "error"
            and self._words[-1]
        ):
            error = self._layouts.given(_ERROR, error_of(Refusal(status, reason)))
            self._memory.write(self._words[-1], POINTER.pack(error))
        return int(status) if function.returns.base == "NRT_STATUS" else 0

    def _returned(self, result: Any, arguments: Arguments) -> int:
        function, layouts = self._function, self._layouts
        while unused := self._process.state(_unused_room):
            layouts.free(unused.pop(0))
        if function.name == "nrt_tensor_get_va":
            return 0 if result is None else _address_of(arguments["tensor"], self._thread)
        if function.name in ("larodGetTensorFd", "larodConvertVmemFdToDmabuf") and result >= 0:
            result = _export(self._thread, result, is_lent=function.name == "larodGetTensorFd")
        elif function.name in ("larodDestroyTensors", "larodDisconnect"):
            _close_lent(self._thread)
        if isinstance(result, list) and _CALLER_FREES.search(function.name):
            return layouts.given(function.returns, result)
        return layouts.word(function.returns, result)

    # The ways in which a parameter crosses.

    def value(self, index: int) -> Any:
        return self._layouts.value(*self._at(index), self._what(index))

    def word(self, index: int) -> int:
        return int(self._words[index])

    def path(self, index: int) -> str | None:
        """A relative one is from the program's working folder, and stays as it is if it can."""
        if not (path := self.value(index)):
            return path  # type: ignore[no-any-return]
        path, folder = self._map_path(path), os.readlink(f"/proc/{self._process.pid}/cwd")  # noqa: PTH115
        return path if folder == os.getcwd() else os.path.join(folder, path)  # noqa: PTH109, PTH118

    def descriptor(self, index: int) -> int:
        if (theirs := self.value(index)) < 0:
            return int(theirs)
        ours = self._process.descriptors.copy_of(theirs)
        return _NO_DESCRIPTOR if ours is None else ours

    def out(self, index: int) -> Out | None:
        (kind, address), what = self._at(index), self._what(index)

        def write(value: Any) -> None:
            try:
                if address and not self._process.has_ended:
                    self._memory.write(address, self._layouts.encoded(kind.target, value))
            except BadPointer:
                raise BadPointer(address, what) from None

        # The end of a request is heard of, even if the program does not ask.
        return Out(write) if address or kind.base == "NRT_STATUS" else None

    def filled_array(self, index: int) -> Ref[Any] | None:
        kind, address = self._at(index)
        return self._ref(address, None, lambda x: self._layouts.all_encoded(kind.target, x))

    def handle_out(self, index: int) -> Ref[Any] | None:
        kind, address = self._at(index)
        before = None
        if address and _FREES.search(self._function.name):
            before = self._layouts.value(kind.target, self._memory.pointer(address), "")
        return self._ref(address, before, partial(self._layouts.encoded, kind.target))

    def made(self, index: int) -> Ref[Any] | None:
        """An error or an array that the library makes, and that the program has freed later."""
        kind, address = self._at(index)
        layouts, name = self._layouts, self._function.name
        held = 0
        if address and _FREES.search(name) and (kind.stars == 3 or name == "larodClearError"):
            held = self._memory.pointer(address)
        before: Any = held and larod.larodError()
        if held and kind.stars == 3:
            before = layouts.read(
                kind.target.target, held, self._words[index + 1], self._what(index)
            )

        def replace(value: Any) -> bytes:
            if held:
                layouts.free(held)
            return POINTER.pack(layouts.given(kind.target, value))

        return self._ref(address, before or None, replace)

    def array(self, index: int) -> list[Any] | None:
        """It is counted by the next parameter."""
        kind, address = self._at(index)
        if not address:
            return None
        return self._layouts.read(kind.target, address, self.value(index + 1), self._what(index))

    def struct(self, index: int) -> Any:
        (kind, address), function = self._at(index), self._function
        if not address:
            return None
        name, following = function.parameters[index].name, function.parameters[index + 1 :][:1]
        is_filled = _FILLED.search(kind.base) and not _READ_ALL_THE_SAME.search(
            f"{function.name} {name}"
        )
        if is_filled:
            value = class_of(kind.base)()
        else:
            (value,) = self._layouts.read(kind.target, address, 1, self._what(index))
        size = size_of(kind.target)
        if following and following[0].name in _SIZES:
            size = min(size, self._words[index + 1])
        if is_filled or kind.base == "xrmPluginFuncParam":
            self._afterwards.append(
                lambda: self._memory.write(
                    address, self._layouts.encoded(kind.target, value)[:size]
                )
            )
        return value

    def tensor_infos(self, index: int) -> Any:
        """Their number is flexible, so no struct's layout fits."""
        (kind, address), layouts = self._at(index), self._layouts
        if kind.stars == 1:
            self._afterwards.append(partial(layouts.free, address))
            return nrt.nrt_tensor_info_array_t() if address else None

        def place(infos: Any) -> bytes:
            data = POINTER.pack(infos.tensor_count)
            data += layouts.all_encoded(Type("nrt_tensor_info_t", 0), infos.tensor_array)
            return POINTER.pack(layouts.placed(data))

        return self._ref(address, None, place)

    def callback(self, index: int) -> Callable[..., None] | None:
        kind, address = self._at(index)
        if not address:
            return None
        _keep_a_spare(self._thread, self._words[0])
        kinds = [Type.parse(each["type"]) for each in abi.every("typedefs")[kind.base]["params"]]
        return partial(_call_back, self._process, address, kinds)

    def _ref(self, address: int, before: Any, encode: Callable[[Any], bytes]) -> Ref[Any] | None:
        if not address:
            return None
        ref: Ref[Any] = Ref(before)

        def write_if_changed() -> None:
            if ref.value is not before:
                self._memory.write(address, encode(ref.value))

        self._afterwards.append(write_if_changed)
        return ref


_BY_NAME: dict[str, Callable[[_Call, int], Any]] = {
    "fd": _Call.descriptor,
    "inFd": _Call.descriptor,
    "xclbinFileName": _Call.path,
    "userData": _Call.word,
    "batches": _Call.array,
    "chips": _Call.made,
    "host_did_to_rid_map": _Call.filled_array,
    "tensor_info": _Call.tensor_infos,
}


@cache
def _function(number: int) -> _Function:
    library, name, facts = abi.functions()[number]
    body = getattr(_MODULES[library], re.sub(r"_API_VERSION_\d", "", name), None)
    if name == "larodGetChipName":
        body = lambda chip: next((x.name for x in larod.larodChip if x == chip), "unknown")  # noqa: E731
    kinds = {each["name"]: Type.parse(each["type"]) for each in facts["params"]}
    parameters = [_Parameter(key, kind, _way(key, kind)) for key, kind in kinds.items()]
    words, returns = struct.Struct(f"<{len(kinds)}Q"), Type.parse(facts["returns"])
    return _Function(
        name, library, body, parameters, words, returns, bool(_READS_VARIABLES.match(name))
    )


def _way(name: str, kind: Type) -> Callable[[_Call, int], Any]:
    if name in _BY_NAME:
        return _BY_NAME[name]
    if "params" in abi.every("typedefs").get(kind.base, ()):
        return _Call.callback
    if kind.base == "larodError" or kind.stars == 3:
        return _Call.made
    if kind == Type("larodTensor", 2):
        return _Call.array
    if kind.base in HANDLES:
        return _Call.value if kind.stars == 1 else _Call.handle_out
    if not kind.stars or kind in (TEXT, BYTES):
        return _Call.value
    return _Call.struct if kind.base in abi.every("structs") else _Call.out


def _read_variables(process: Process) -> None:
    """A program may set them after it has started, as a forked worker does."""
    memory, variables = process.memory, {}
    entry = memory.pointer(process.helpers.environ)
    while entry and (address := memory.pointer(entry)):
        name, _, variables[name] = memory.text(address).partition("=")
        entry += POINTER.size
    process.host.env.clear()
    process.host.env.update(variables)


def _unused_room(process: Process) -> list[int]:
    """What held tensors that have been freed."""
    return []


def _address_of(tensor: Tensor, thread: Thread) -> int:
    """Its bytes move into the program, if they are not there already."""
    allocation = tensor.allocation
    assert allocation
    if not isinstance(there := allocation.storage, Buffer):
        size_bytes = allocation.storage.size_bytes
        there = Buffer(thread.memory, Layouts(thread).room(size_bytes), tensor.what)
        allocation.storage.copy_to(0, there, 0, size_bytes)
        allocation.storage = there
        weakref.finalize(there, thread.process.state(_unused_room).append, there.address)
    return there.address + tensor.offset


def _lent_descriptors(process: Process) -> dict[int, tuple[int, os.stat_result]]:
    """By our number of a buffer that the service has made, the program's, and which file it is."""
    return {}


def _export(thread: Thread, ours: int, *, is_lent: bool) -> int:
    process, lent = thread.process, thread.process.state(_lent_descriptors)
    if is_lent and (theirs := process.descriptors.original_of(ours)) is not None:
        return theirs
    if ours in lent:
        return lent[ours][0]
    theirs = process.supervisor.listener.give(thread.notice, ours)
    if not is_lent:
        os.close(ours)
    elif theirs >= 0:
        lent[ours] = theirs, os.fstat(ours)
    return theirs if theirs >= 0 else larod.LAROD_INVALID_FD


def _close_lent(thread: Thread) -> None:
    """Those whose buffers have been freed, unless the program has closed them itself."""
    process, lent = thread.process, thread.process.state(_lent_descriptors)
    for ours, (theirs, file) in list(lent.items()):
        if not _is_file(ours, file):
            del lent[ours]
            if _is_file(f"/proc/{process.pid}/fd/{theirs}", file):
                thread.call(process.helpers.close, theirs)


def _is_file(named: int | str, file: os.stat_result) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(named), file)  # noqa: PTH116
    return False


def _connections_served(process: Process) -> set[int]:
    return set()


def _keep_a_spare(thread: Thread, connection: int) -> None:
    """Each connection calls back on a thread of its own."""
    process = thread.process
    if connection not in (served := process.state(_connections_served)):
        served.add(connection)
        if thread.call(process.helpers.start_spare):
            raise InputError("The program has no room for the thread of a library's callbacks.")


def _call_back(process: Process, address: int, kinds: list[Type], *values: Any) -> None:
    while not process.spares:  # it has been made, and is yet to have its turn
        Waiter(current_thread()).wait("its thread to start", 1)
    layouts = Layouts(spare := process.spares.pop())
    with process.supervisor.running(process):
        words = [
            x if kind == BYTES else layouts.word(kind, x)
            for kind, x in zip(kinds, values, strict=True)
        ]
        spare.call(address, *words)
        process.supervisor.note_change()
        process.spares.append(spare)
