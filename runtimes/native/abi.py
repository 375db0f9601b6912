"""The vendors' C interfaces: every size, offset, value and signature, from abi/*.json."""

import json
import struct
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

LIBRARIES = ("nrt", "xrm", "larod")

_INTEGERS = {
    "bool": "?", "char": "b", "int": "i", "size_t": "Q", "ssize_t": "q", "unsigned int": "I",
    "int8_t": "b", "int16_t": "h", "int32_t": "i", "int64_t": "q",
    "uint8_t": "B", "uint16_t": "H", "uint32_t": "I", "uint64_t": "Q",
}  # fmt: skip
POINTER = struct.Struct("<Q")


class Type(NamedTuple):
    """Without its `const`."""

    base: str
    stars: int

    @classmethod
    def parse(cls, written: str) -> "Type":
        words = [word for word in written.replace("*", " ").split() if word != "const"]
        if words == ["xrmContext"]:  # the one handle that hides its star
            return cls("xrmContext", written.count("*") + 1)
        return cls(" ".join(words), written.count("*"))

    @property
    def target(self) -> "Type":
        return Type(self.base, self.stars - 1)


class Function(NamedTuple):
    library: str
    name: str
    facts: dict[str, Any]


@cache
def of(library: str) -> dict[str, Any]:
    file = Path(__file__).with_name("abi") / f"{library}.json"
    return dict(json.loads(file.read_text(encoding="utf-8")))


@cache
def every(section: str) -> dict[str, Any]:
    """The `enums`, `typedefs` or `structs` of all libraries, by name."""
    return {name: each for library in LIBRARIES for name, each in of(library)[section].items()}


@cache
def functions() -> list[Function]:
    """All that are exported. A stub calls one by its place here."""
    older = {"nrt": of("nrt")["async_api_2"]["functions"]}
    return [
        Function(library, name, facts)
        for library in LIBRARIES
        for name, facts in (older.get(library, {}) | of(library)["functions"]).items()
    ]


@cache
def integer(kind: Type) -> struct.Struct | None:
    """How it is stored, if it is an integer, a truth or an enum."""
    name = every("typedefs").get(kind.base, {}).get("type", kind.base)
    if enum := every("enums").get(name):
        name = "int32_t" if enum["signed"] else "uint32_t"
    return struct.Struct("<" + _INTEGERS[name]) if name in _INTEGERS and not kind.stars else None
