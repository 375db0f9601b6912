"""An xclbin described in JSON, for designs not yet built. docs/fpga.md has the format."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cyclebed.devices import figures
from cyclebed.devices.fpga.xclbin import MAX_CUS, Bank, Cu, CuType, Xclbin
from cyclebed.sim.errors import InputError
from cyclebed.sim.faults import describe
from cyclebed.sim.files import check_format

FORMAT = 1

_Whole = Annotated[int, Field(ge=0)]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _BankEntry(_Entry):
    tag: str
    type: _Whole = 1
    sizeKB: _Whole
    baseAddr: _Whole = 0


class _CuEntry(_Entry):
    kernelName: str
    kernelAlias: str = ""
    instanceName: str = ""
    maxCapacity: _Whole = 0
    bank: Annotated[list[_Whole], BeforeValidator(lambda v: v if isinstance(v, list) else [v])] = []
    cuType: Annotated[int, Field(ge=1, le=3)] = 1
    count: Annotated[int, Field(ge=1, le=MAX_CUS)] = 1


class _Description(_Entry):
    format: int = FORMAT
    comment: str = ""
    uuid: str = ""
    clock: Annotated[float | None, BeforeValidator(figures.frequency)] = None
    banks: list[_BankEntry] = []
    cus: list[_CuEntry]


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
    connected = {bank for cu in cus for _, bank in cu.connections}
    banks = [
        Bank(bank.tag, bank.type, bank.sizeKB, bank.baseAddr, index in connected)
        for index, bank in enumerate(described.banks)
    ]
    return Xclbin(_uuid(described.uuid, document, where), tuple(banks), tuple(cus), described.clock)


def _cus(entry: _CuEntry, banks: int, where: str) -> list[Cu]:
    if missing := [bank for bank in entry.bank if bank >= banks]:
        raise InputError(f"{where}: {entry.kernelName} uses bank {missing[0]}, of {banks} banks.")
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
            connections=tuple(enumerate(entry.bank)),
        )
        for instance in instances
    ]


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
