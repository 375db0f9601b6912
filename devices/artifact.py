"""What `cyclebed.compile` returns: a graph or a kernel, and options, not yet mapped onto hardware.

Layout: 8 bytes of magic, the format version and the payload's CRC-32 as little-endian 32-bit
numbers, then the payload, which is JSON compressed with zlib.
"""

import json
import struct
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cyclebed.models import serial
from cyclebed.models.graph import Graph
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError

FORMAT = 1

T = TypeVar("T")

_MAGIC = b"CYCLEBED"
_HEADER = struct.Struct("<8sII")
_DAMAGE = (
    ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, zlib.error,
)  # fmt: skip


class UnknownFormat(InputError):
    """The artifact is ours, but of a version that this release does not know."""


def encode(graph: Graph, family: str, options: Mapping[str, object]) -> bytes:
    return pack({"family": family, "options": options, "graph": serial.to_data(graph)})


def pack(document: Mapping[str, object]) -> bytes:
    payload = zlib.compress(json.dumps(document, separators=(",", ":")).encode())
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(payload)) + payload


def is_artifact(data: bytes) -> bool:
    return data.startswith(_MAGIC) and len(data) >= _HEADER.size


def decode(data: bytes, family: str) -> tuple[Graph, dict[str, int]]:
    """The graph and operators' costs in bytes that `is_artifact`, for a machine of that family."""
    return unpack(
        data, family, lambda doc: (serial.from_data(doc["graph"]), op_costs_ps(doc["options"]))
    )


def unpack(data: bytes, family: str, read: Callable[[dict[str, Any]], T]) -> T:
    """What `read` makes of the document. Whatever it cannot read is reported as damage."""
    _, version, checksum = _HEADER.unpack_from(data)
    if version != FORMAT:
        raise UnknownFormat(
            f"The compiled model has format {version}, and this cyclebed reads format {FORMAT}. "
            "Upgrade, or compile it again."
        )
    payload = data[_HEADER.size :]
    try:
        if zlib.crc32(payload) != checksum:
            raise ValueError("its checksum is wrong")
        text = zlib.decompressobj().decompress(payload, limits.TEXT_BYTES.most + 1)
        if len(text) > limits.TEXT_BYTES.most:
            raise limits.TEXT_BYTES.error("The compiled model unpacks to")
        document = json.loads(text)
        if (found := document.get("family", "neuron")) == family:
            return read(document)
    except limits.OverLimit:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"The compiled model is damaged or cut short ({error}). Check the size that was "
            "passed, or compile it again."
        ) from None
    raise InputError(
        f"The model was compiled for a machine of the {found} family. Compile it for this one."
    )


def tensors(data: bytes, family: str) -> dict[str, list[dict[str, Any]]]:
    """The `inputs` and `outputs` of a compiled model, each with its name, shape and dtype."""
    return {
        side: [{key: each[key] for key in ("name", "shape", "dtype")} for each in ports]
        for side, ports in _ports(unpack(data, family, dict)).items()
    }


def renamed(data: bytes, family: str, names: Mapping[str, str]) -> bytes:
    """With new names for some of its inputs and outputs, by their old ones."""
    document = unpack(data, family, dict)
    ports = [each for side in _ports(document).values() for each in side]
    old = [each["name"] for each in ports]
    for name in names.keys() - old:
        raise InputError(f"rename: it has no input or output {name!r}, only {', '.join(old)}.")
    every = document["kernel"]["arrays"] if "kernel" in document else document["graph"]["tensors"]
    kept = [each["name"] for each in every if each["name"] not in names]
    for name in names.values():
        if not (isinstance(name, str) and name) or [*kept, *names.values()].count(name) > 1:
            raise InputError(f"rename: {name!r} is empty, or is the name of another tensor.")
    for each, name in zip(ports, old, strict=True):
        each["name"] = names.get(name, name)
    return pack(document)


def _ports(document: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    if "kernel" in document:
        arrays = document["kernel"]["arrays"]
        return {
            f"{x}s": [each for each in arrays if each["role"] == x] for x in ("input", "output")
        }
    graph = document["graph"]
    return {side: [graph["tensors"][n] for n in graph[side]] for side in ("inputs", "outputs")}


def op_costs_ps(options: Mapping[str, Any]) -> dict[str, int]:
    costs_ps = {str(name): int(cost) for name, cost in options["op_costs_ps"].items()}
    if not all(0 <= cost_ps < 2**63 for cost_ps in costs_ps.values()):
        raise ValueError("an operator has an impossible cost")
    return costs_ps
