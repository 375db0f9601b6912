"""Reading the axlf container of a real .xclbin file, as XRT's xclbin.h lays it out.

Most of a file is its bitstream, so only the few small sections that describe the design are read.
"""

import json
import os
import re
from collections import defaultdict
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from struct import Struct
from typing import Any, BinaryIO, NamedTuple, cast
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from cyclebed.devices.fpga.ports import Port
from cyclebed.devices.fpga.xclbin import MAX_CUS, Bank, Cu, CuType, Stream, Xclbin
from cyclebed.sim.errors import InputError

_MAGIC = b"xclbin2\0"
_HEADER = Struct("<304xQ40x64s16s16xI4x")  # length, platform, uuid, number of sections
_SECTION = Struct("<I20xQQ")  # kind, offset, size
_SOFT_KERNEL = Struct("<I16xII")  # where its name and its symbol are, number of instances

# Far beyond any real design, so that a damaged size cannot ask for a large allocation.
_MAX_ROWS = 1 << 16
_MAX_TEXT_BYTES = 16 << 20
_MAX_NAME_BYTES = 256

_CU_TYPES = {1: CuType.HARDWARE, 7: CuType.PS}
_AP_CTRL_NONE = 2
_DATA_CLOCK = 1


class _Kind(IntEnum):
    EMBEDDED_METADATA = 2
    MEM_TOPOLOGY = 6
    CONNECTIVITY = 7
    IP_LAYOUT = 8
    CLOCK_FREQ_TOPOLOGY = 11
    KEYVALUE_METADATA = 15
    SOFT_KERNEL = 23


_TABLES = {  # the count, and then each row
    _Kind.MEM_TOPOLOGY: (Struct("<i4x"), Struct("<BB6xQQ16s")),
    _Kind.CONNECTIVITY: (Struct("<i"), Struct("<iii")),
    _Kind.IP_LAYOUT: (Struct("<i4x"), Struct("<IIQ64s")),
    _Kind.CLOCK_FREQ_TOPOLOGY: (Struct("<h"), Struct("<HB133x")),
}


class _Section(NamedTuple):
    kind: _Kind
    offset: int
    size_bytes: int


def read(path: Path) -> Xclbin:
    """Raises InputError if the file is foreign, cut short or inconsistent."""
    try:
        with path.open("rb") as file:
            return _design(_Container(file))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


class _Container:
    """The header of an open file, and its sections on demand. A missing section is empty."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header, file_bytes = file.read(_HEADER.size), file.seek(0, os.SEEK_END)
        if not header.startswith(_MAGIC):
            found = f"starts with {header[: len(_MAGIC)]!r}" if header else "is empty"
            raise InputError(
                f"this is not an xclbin. One starts with 'xclbin2', or with '{{' if it is "
                f"described in JSON, and this file {found}."
            )
        if len(header) < _HEADER.size:
            raise InputError(f"it is truncated: it ends within its header, at {file_bytes} bytes.")
        length, platform, uuid, count = _HEADER.unpack(header)
        if length > file_bytes:
            raise InputError(f"it is truncated: it has {file_bytes} of its {length} bytes.")
        if count > _MAX_ROWS or _HEADER.size + count * _SECTION.size > length:
            raise _damaged(f"it claims {count} sections in {length} bytes")
        self.platform = _string(platform)
        self.uuid: bytes = uuid
        self.sections: dict[_Kind, list[_Section]] = {kind: [] for kind in _Kind}
        for kind, offset, size in _SECTION.iter_unpack(
            self._at(len(header), count * _SECTION.size)
        ):
            if offset + size > length:
                raise _damaged(f"a section of kind {kind} ends at byte {offset + size} of {length}")
            if kind in self.sections:
                self.sections[kind].append(_Section(_Kind(kind), offset, size))

    def rows(self, kind: _Kind) -> list[tuple[Any, ...]]:
        if not (section := self._only(kind)):
            return []
        head, row = _TABLES[kind]
        (count,) = head.unpack(self.part(section, 0, head.size))
        if not 0 <= count <= min(_MAX_ROWS, (section.size_bytes - head.size) // row.size):
            raise _damaged(f"{kind.name} claims {count} entries in {section.size_bytes} bytes")
        return list(row.iter_unpack(self.part(section, head.size, count * row.size)))

    def text(self, kind: _Kind) -> str:
        if not (section := self._only(kind)):
            return ""
        if section.size_bytes > _MAX_TEXT_BYTES:
            raise _damaged(f"{kind.name} claims {section.size_bytes} bytes of text")
        return _string(self.part(section, 0, section.size_bytes))

    def name(self, section: _Section, offset: int) -> str:
        size_bytes = max(1, min(_MAX_NAME_BYTES, section.size_bytes - offset))
        return _string(self.part(section, offset, size_bytes))

    def part(self, section: _Section, offset: int, size_bytes: int) -> bytes:
        if (end := offset + size_bytes) > section.size_bytes:
            raise _damaged(f"{section.kind.name} has {section.size_bytes} bytes, and needs {end}")
        return self._at(section.offset + offset, size_bytes)

    def _only(self, kind: _Kind) -> _Section | None:
        if len(self.sections[kind]) > 1:
            raise _damaged(f"it has {len(self.sections[kind])} {kind.name} sections")
        return next(iter(self.sections[kind]), None)

    def _at(self, offset: int, size_bytes: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size_bytes)


def _design(container: _Container) -> Xclbin:
    banks = tuple(
        Bank(_string(tag), kind, size_kb, base_address, bool(used))
        for kind, used, size_kb, base_address, tag in container.rows(_Kind.MEM_TOPOLOGY)
    )
    cus = _laid_out_cus(container, len(banks)) + _soft_cus(container)
    interfaces = _interfaces(container.text(_Kind.EMBEDDED_METADATA))
    values = _key_values(container.text(_Kind.KEYVALUE_METADATA))
    cus = [_with_ports(cu, interfaces.get(cu.kernel, {})) for cu in cus]
    cus = [_labelled(cu, values[cu.kernel]) if cu.kernel in values else cu for cu in cus]
    clocks = container.rows(_Kind.CLOCK_FREQ_TOPOLOGY)
    clock_hz = next((mhz * 1e6 for mhz, kind in clocks if kind == _DATA_CLOCK and mhz), None)
    return Xclbin(
        container.uuid, banks, tuple(cus), clock_hz, container.platform, _streams(cus, interfaces)
    )


def _laid_out_cus(container: _Container, banks: int) -> list[Cu]:
    """Hardware CUs and then PS kernels, each in the file's order."""
    ips = container.rows(_Kind.IP_LAYOUT)
    connections: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for argument, ip, bank in container.rows(_Kind.CONNECTIVITY):
        if argument < 0 or not 0 <= ip < len(ips) or not 0 <= bank < banks:
            raise _damaged(
                f"CONNECTIVITY joins argument {argument} of IP {ip} to memory {bank}, and there "
                f"are {len(ips)} IPs and {banks} memories"
            )
        connections[ip].append((argument, bank))
    cus = []
    for ip, (kind, properties, base_address, name) in enumerate(ips):
        if kind in _CU_TYPES:
            kernel, _, instance = _string(name).partition(":")
            cus.append(
                Cu(
                    kernel,
                    instance,
                    _CU_TYPES[kind],
                    base_address=base_address,
                    connections=tuple(connections[ip]),
                    free_running=properties >> 8 & 0xFF == _AP_CTRL_NONE,
                )
            )
    return sorted(cus, key=lambda cu: cu.type is CuType.PS)


def _soft_cus(container: _Container) -> list[Cu]:
    cus: list[Cu] = []
    for section in container.sections[_Kind.SOFT_KERNEL]:
        name, symbol, instances = _SOFT_KERNEL.unpack(container.part(section, 0, _SOFT_KERNEL.size))
        kernel = container.name(section, symbol or name)
        if len(cus) + instances > MAX_CUS:
            raise InputError(
                f"soft kernel {kernel!r} has {instances} instances, which makes more than the "
                f"{MAX_CUS} compute units allowed."
            )
        cus += [Cu(kernel, type=CuType.SOFT)] * instances
    return cus


class _Interface(NamedTuple):
    name: str
    mode: str
    """`master` for memory, and `read_only` or `write_only` for a stream."""
    width_bits: int


def _interfaces(xml: str) -> dict[str, dict[int, _Interface]]:
    """For each kernel, the port of each argument."""
    kernels = {}
    for kernel in _parse_xml(xml).iter("kernel") if xml else ():
        name = kernel.get("name", "")
        ports = {
            port.get("name"): _Interface(
                port.get("name", ""), mode, _whole(port.get("dataWidth"), f"a dataWidth of {name}")
            )
            for port in kernel.findall("port")
            if (mode := port.get("mode", "slave")) != "slave" and port.get("dataWidth")
        }
        kernels[name] = {
            _whole(argument.get("id"), f"an argument id of {name}"): port
            for argument in kernel.findall("arg")
            if argument.get("id")
            and (port := ports.get(argument.get("port")))
            and port.width_bits >= 8
        }
    return kernels


def _with_ports(cu: Cu, interfaces: dict[int, _Interface]) -> Cu:
    masters = {argument: each for argument, each in interfaces.items() if each.mode == "master"}
    ports = {
        x.name: Port.model_construct(width_bits=cast(Any, x.width_bits)) for x in masters.values()
    }
    return replace(cu, bundles={argument: x.name for argument, x in masters.items()}, ports=ports)


def _streams(cus: list[Cu], interfaces: dict[str, dict[int, _Interface]]) -> tuple[Stream, ...]:
    """Both ends of one are connected to the same entry of the memory topology."""
    ends = {
        (entry, each.mode): ((index, argument), each.width_bits // 8)
        for index, cu in enumerate(cus)
        for argument, entry in cu.connections
        if (each := interfaces.get(cu.kernel, {}).get(argument))
    }
    return tuple(
        Stream(producer, ends[entry, "read_only"][0], width_bytes)
        for (entry, mode), (producer, width_bytes) in ends.items()
        if mode == "write_only" and (entry, "read_only") in ends
    )


def _parse_xml(xml: str) -> Element:
    def refuse_doctype(*_: object) -> None:  # the only place where entities can be declared
        raise _damaged("the XML in EMBEDDED_METADATA has a DOCTYPE")

    parser, tree = expat.ParserCreate(), TreeBuilder()
    parser.StartDoctypeDeclHandler = refuse_doctype
    parser.StartElementHandler, parser.EndElementHandler = tree.start, tree.end
    try:
        parser.Parse(xml, True)
    except expat.ExpatError as error:
        raise _damaged(f"EMBEDDED_METADATA is not valid XML ({error})") from None
    return tree.close()


def _key_values(text: str) -> dict[str, object]:
    pairs = _json_object(text or "{}", "KEYVALUE_METADATA").get("key_values") or []
    if not isinstance(pairs, list) or not all(isinstance(pair, dict) for pair in pairs):
        raise _damaged("key_values in KEYVALUE_METADATA is not a list of keys with values")
    return {str(pair.get("key")): pair.get("value") for pair in pairs}


def _labelled(cu: Cu, value: object) -> Cu:
    """The CU with what its kernel's key-value tells XRM, which is JSON within a JSON string."""
    labels = _json_object(value, f"the key-value of {cu.kernel}")
    return replace(
        cu,
        alias=str(labels.get("alias") or ""),
        plugin=str(labels.get("plugin") or ""),
        max_capacity=_whole(labels.get("maxCapacity") or 0, f"the maxCapacity of {cu.kernel}"),
    )


def _json_object(text: object, what: str) -> dict[str, Any]:
    try:
        document = json.loads(text) if isinstance(text, str) else text
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise _damaged(f"{what} is not a JSON object")
    return document


def _whole(written: object, what: str) -> int:
    if not re.fullmatch(r" *[0-9]{1,20} *", str(written)):
        raise _damaged(f"{what} is {written!r:.40}, not a whole number")
    return int(str(written))


def _string(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="replace")


def _damaged(cause: str) -> InputError:
    return InputError(f"it is damaged: {cause}.")
