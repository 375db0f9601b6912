"""An xclbin described in JSON, for designs not yet built. docs/fpga.md has the format."""

import hashlib
import json
from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cyclebed.devices import readers
from cyclebed.devices.fpga.ports import Port
from cyclebed.devices.fpga.xclbin import MAX_CUS, Bank, Cu, CuType, Stream, Xclbin
from cyclebed.inputs.files import check_format
from cyclebed.inputs.validation import describe
from cyclebed.sim.errors import InputError, suggest

FORMAT = 1


def _as_whole(value: object) -> object:
    """Scripts write 4.97664e8, and an xclbin's own key-values hold their numbers as text."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return int(value)
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _plain(name: str) -> str:
    """Names are matched exactly, so what cannot be seen in one would only cause a miss."""
    if name != name.strip() or not name.isprintable():
        raise InputError(f"{name!r} has spaces around it, or characters that do not print.")
    return name


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


_Whole = Annotated[int, Field(ge=0), BeforeValidator(_as_whole)]
_Name = Annotated[str, AfterValidator(_plain)]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _BankEntry(_Entry):
    tag: _Name
    type: _Whole = 1
    sizeKB: _Whole
    baseAddr: _Whole = 0


class _PortEntry(Port):
    args: Annotated[list[_Whole], BeforeValidator(_listed), Field(min_length=1)]


class _StreamEntry(_Entry):
    producer: _Name = Field(alias="from")
    consumer: _Name = Field(alias="to")
    width_bits: Annotated[int, Field(ge=8, le=4096, multiple_of=8)] = 32
    depth: Annotated[int, Field(ge=1, le=2**31)] | None = None


class _CuEntry(_Entry):
    kernelName: Annotated[str, Field(min_length=1), AfterValidator(_plain)]
    kernelAlias: _Name = ""
    instanceName: _Name = ""
    maxCapacity: _Whole = 0
    bank: Annotated[
        list[Annotated[list[_Whole | None], BeforeValidator(_listed)]], BeforeValidator(_listed)
    ] = []
    """For each argument in turn, the one or several that it reaches. A scalar has null."""
    ports: list[_PortEntry] = []
    freeRunning: bool = False
    cuType: Annotated[int, Field(ge=1, le=3), BeforeValidator(_as_whole)] = 1
    count: Annotated[int, Field(ge=1, le=MAX_CUS), BeforeValidator(_as_whole)] = 1


class _Description(_Entry):
    format: int = FORMAT
    comment: str = ""
    uuid: str = ""
    clock: Annotated[float | None, BeforeValidator(readers.frequency)] = None
    banks: list[_BankEntry] = []
    cus: list[_CuEntry]
    streams: list[_StreamEntry] = []


def from_json(document: dict[str, Any], where: str) -> Xclbin:
    check_format(document.get("format", FORMAT), FORMAT, where)
    if "cus" not in document:
        raise InputError(f'{where}: this JSON has no "cus", so it does not describe an xclbin.')
    try:
        described = _Description.model_validate(document)
    except ValidationError as error:
        faults = describe(error, _Description)
        raise InputError("\n".join(f"{where}: {fault}" for fault in faults)) from None

    cus = [cu for entry in described.cus for cu in _cus(entry, len(described.banks), where)]
    _refuse_repeats([bank.tag for bank in described.banks], "bank", "tag", where)
    _refuse_repeats([cu.name for cu in cus if cu.instance], "CU", "instanceName", where)
    connected = {bank for cu in cus for _, bank in cu.connections}
    banks = [
        Bank(bank.tag, bank.type, bank.sizeKB, bank.baseAddr, index in connected)
        for index, bank in enumerate(described.banks)
    ]
    streams = tuple(
        Stream(
            _end(cus, x.producer, where), _end(cus, x.consumer, where), x.width_bits // 8, x.depth
        )
        for x in described.streams
    )
    if any(stream.producer[0] == stream.consumer[0] for stream in streams):
        raise InputError(f"{where}: streams: one leads from a CU to itself.")
    uuid = _uuid(described.uuid, document, where)
    return Xclbin(uuid, tuple(banks), tuple(cus), described.clock, streams=streams)


def _end(cus: list[Cu], written: str, where: str) -> tuple[int, int | None]:
    """A CU's instance, perhaps with the index of an argument: `reader_1.2`."""
    instances, (stem, _, argument) = [cu.instance for cu in cus], written.rpartition(".")
    if written in instances:
        return instances.index(written), None
    if stem in instances and argument.isdecimal():
        return instances.index(stem), int(argument)
    raise InputError(f"{where}: streams: there is no CU {written!r}.{suggest(written, instances)}")


def _cus(entry: _CuEntry, banks: int, where: str) -> list[Cu]:
    connections = tuple(
        (index, x) for index, reached in enumerate(entry.bank) for x in reached if x is not None
    )
    if missing := [bank for _, bank in connections if bank >= banks]:
        raise InputError(f"{where}: {entry.kernelName} uses bank {missing[0]}, of {banks} banks.")
    named = [argument for port in entry.ports for argument in port.args]
    for argument in named:
        if named.count(argument) > 1 or argument not in dict(connections):
            raise InputError(
                f"{where}: ports of {entry.kernelName}: argument {argument} must have a bank, and "
                "be in one port only."
            )
    ports = {f"port {number}": port for number, port in enumerate(entry.ports)}
    kind = CuType(entry.cuType)
    stem = entry.instanceName or entry.kernelName
    instances = [f"{stem}_{number}" for number in range(1, entry.count + 1)]
    if entry.count == 1 and entry.instanceName:
        instances = [entry.instanceName]
    return [
        Cu(
            entry.kernelName,
            "" if kind is CuType.SOFT else instance,
            kind,
            entry.kernelAlias,
            entry.maxCapacity,
            connections=connections,
            bundles={argument: name for name, port in ports.items() for argument in port.args},
            ports={name: Port(**port.model_dump(exclude={"args"})) for name, port in ports.items()},
            free_running=entry.freeRunning,
        )
        for instance in instances
    ]


def _refuse_repeats(names: list[str], what: str, key: str, where: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{where}: more than one {what} is named {repeated[0]!r}. Give each its own {key}."
        )


def _uuid(written: str, document: dict[str, Any], where: str) -> bytes:
    if not written:
        return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).digest()[:16]
    try:
        uuid = bytes.fromhex(written.replace("-", ""))
    except ValueError:
        uuid = b""
    if len(uuid) != 16:
        raise InputError(f"{where}: uuid: {written!r} must be 32 hexadecimal digits.")
    return uuid
