"""C values in a program's memory, to and from the Python runtimes' own."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from cyclebed.runtimes import larod, nrt, xrm
from cyclebed.runtimes.handles import Handle
from cyclebed.runtimes.native import abi
from cyclebed.runtimes.native.abi import POINTER, Type
from cyclebed.runtimes.native.memory import Buffer
from cyclebed.runtimes.native.processes import Process, Supervisor, Thread
from cyclebed.runtimes.nrt.collectives import Context
from cyclebed.runtimes.nrt.handles import Model, Tensor, TensorSet
from cyclebed.runtimes.xrm.records import Client
from cyclebed.sim.errors import InputError

HANDLES: dict[str, type[Handle]] = {
    "nrt_model_t": Model,
    "nrt_tensor_t": Tensor,
    "nrt_tensor_set_t": TensorSet,
    "nrt_cc_context_t": Context,
    "xrmContext": Client,
    "larodConnection": larod.larodConnection,
    "larodDevice": larod.larodDevice,
    "larodModel": larod.larodModel,
    "larodTensor": larod.larodTensor,
    "larodMap": larod.larodMap,
    "larodJobRequest": larod.larodJobRequest,
    "larodInferenceRequest": larod.larodJobRequest,
}
TEXT, BYTES = Type("char", 1), Type("void", 1)
MOST_ITEMS = 1 << 16

_COUNTED_BY = {"replica_group": "rank_n"}
"""Any other array is counted by the field after it."""
_BYTES = ("uint8_t", "uuid_t")
_FIRST_HANDLE = 0x7CB << 52  # no address that can be mapped


class _Field(NamedTuple):
    name: str
    kind: Type
    start: int
    end: int
    length: int | str | None
    counted_by: str


class Numbers:
    """What stands for each handle in a program."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._handles: dict[int, Handle] = {}
        self._numbers: dict[Handle, int] = {}
        self._next = self._sweep_at = 0

    def number_of(self, handle: Handle) -> int:
        if handle not in self._numbers:
            if len(self._handles) > self._sweep_at:
                self._handles = {n: x for n, x in self._handles.items() if not x.is_freed}
                self._numbers = {x: n for n, x in self._handles.items()}
                self._sweep_at = 2 * len(self._handles) + 1000
            self._next += 16
            self._numbers[handle] = _FIRST_HANDLE + self._next
            self._handles[self._numbers[handle]] = handle
        return self._numbers[handle]

    def handle_of(self, number: int, kind: type[Handle]) -> Handle:
        """For any other pointer, one that its runtime will refuse with its own status."""
        if isinstance(handle := self._handles.get(number), kind):
            return handle
        stray = kind.__new__(kind)
        vars(stray).update(table=None, what=f"{number:#x}, so a stray pointer or a handle")
        return stray


class Layouts:
    """For one thread, which makes the room for what is handed to the program."""

    def __init__(self, thread: Thread) -> None:
        self._thread, self._memory = thread, thread.memory
        self._numbers = thread.process.supervisor.state(Numbers)

    def value(self, kind: Type, word: int, what: str) -> Any:
        """Of an integer, or of a pointer to a text, a handle or bytes."""
        if layout := abi.integer(kind):
            return layout.unpack_from(word.to_bytes(8, "little"))[0]
        if not word:
            return None
        if kind == TEXT:
            return self._memory.text(word)
        if kind == BYTES:
            return Buffer(self._memory, word, what)
        return self._numbers.handle_of(word, HANDLES[kind.base])

    def read(self, kind: Type, address: int, count: int, what: str) -> list[Any]:
        size = size_of(kind)
        data = memoryview(self._memory.read(address, size * min(count, MOST_ITEMS)))
        return [self._decode(kind, data[at : at + size], what) for at in range(0, len(data), size)]

    def encoded(self, kind: Type, value: Any) -> bytes:
        """What it points to is the program's to read, and not to free."""
        if layout := abi.integer(kind):
            return layout.pack(value)
        if kind.stars:
            return POINTER.pack(self.word(kind, value))
        data = bytearray(size_of(kind))
        for name, own, start, end, length, _ in _fields(kind.base):
            item = getattr(value, name)
            if own.base in _BYTES:
                part = item[: end - start]
            elif length and own.base == "char":
                part = os.fsencode(item)[: end - start - 1]
            else:
                part = self.all_encoded(own, item) if length else self.encoded(own, item)
            data[start : start + len(part)] = part
        return bytes(data)

    def all_encoded(self, kind: Type, values: Sequence[Any]) -> bytes:
        return b"".join(self.encoded(kind, each) for each in values)

    def word(self, kind: Type, value: Any) -> int:
        """What stands for it in a register. Anything but a handle is lent for good."""
        if value is None:
            return 0
        if not kind.stars:
            return int(value) % 2**64
        if isinstance(value, Handle):
            return self._numbers.number_of(value)
        data = self._pointed_to(kind, value)
        lent = self._thread.process.state(_lent)
        if data not in lent:
            lent[data] = self.placed(data)
        return lent[data]

    def given(self, kind: Type, value: Any) -> int:
        """The address of a copy that is to be freed."""
        return 0 if value is None else self.placed(self._pointed_to(kind, value))

    def free(self, address: int) -> None:
        self._thread.call(self._thread.process.helpers.free, address)

    def room(self, size_bytes: int) -> int:
        if address := self._thread.call(self._thread.process.helpers.calloc, size_bytes or 1, 1):
            return address
        raise InputError(f"The program has no room for {size_bytes:,} more bytes.")

    def placed(self, data: bytes) -> int:
        self._memory.write(address := self.room(len(data)), data)
        return address

    def _pointed_to(self, kind: Type, value: Any) -> bytes:
        if kind == TEXT:
            return os.fsencode(value) + b"\0"
        return self.all_encoded(kind.target, value if isinstance(value, list) else [value])

    def _decode(self, kind: Type, data: memoryview, what: str) -> Any:
        if kind.stars or abi.integer(kind):
            return self.value(kind, int.from_bytes(data, "little"), what)
        values: dict[str, Any] = {}
        # Counts are read before what they count.
        for field in sorted(_fields(kind.base), key=lambda field: bool(field.counted_by)):
            values[field.name] = self._field(field, data[field.start : field.end], values, what)
        return class_of(kind.base)(**values)

    def _field(self, field: _Field, data: memoryview, others: Mapping[str, Any], what: str) -> Any:
        kind = field.kind
        if kind.base in _BYTES:
            return bytes(data)
        if field.length and kind.base == "char":
            return os.fsdecode(bytes(data).partition(b"\0")[0])
        if not field.counted_by:
            return self._decode(kind, data, f"{what}.{field.name}")
        count = max(others[field.counted_by], 0)
        if not field.length:
            address = int.from_bytes(data, "little")
            return self.read(kind.target, address, count, what) if address else []
        size = size_of(kind)
        starts = range(0, min(count * size, len(data)), size)
        return [self._decode(kind, data[at : at + size], what) for at in starts]


def size_of(kind: Type) -> int:
    layout = POINTER if kind.stars else abi.integer(kind)
    return layout.size if layout else int(abi.every("structs")[kind.base]["sizeof"])


def class_of(struct: str) -> Any:
    return next(getattr(module, struct) for module in (nrt, xrm, larod) if hasattr(module, struct))


def _lent(process: Process) -> dict[bytes, int]:
    """By their bytes, so that asking in a loop takes no more room."""
    return {}


@cache
def _fields(struct: str) -> list[_Field]:
    written: list[dict[str, Any]] = abi.every("structs")[struct]["fields"]
    fields = []
    for each, following in zip(written, [*written[1:], {}], strict=True):
        kind, length, start = Type.parse(each["type"]), each.get("length"), each["offset"]
        is_value = kind in (TEXT, BYTES) or (kind.stars == 1 and kind.base in HANDLES)
        is_array = (length and kind.base not in (*_BYTES, "char")) or (kind.stars and not is_value)
        counted_by = _COUNTED_BY.get(each["name"], following.get("name", "")) if is_array else ""
        fields.append(_Field(each["name"], kind, start, start + each["size"], length, counted_by))
    return fields
