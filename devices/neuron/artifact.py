"""The compiled artifact that `nrt_load` takes: a graph and its options, not yet tiled.

Layout: 8 bytes of magic, the format version and the payload's CRC-32 as little-endian 32-bit
numbers, then the payload, which is JSON compressed with zlib.
"""

import json
import struct
import zlib
from dataclasses import asdict

from cyclebed.devices.neuron.options import Options, dtype_name
from cyclebed.models import serial
from cyclebed.models.graph import Graph
from cyclebed.sim.errors import InputError

FORMAT = 1

_MAGIC = b"CYCLEBED"
_HEADER = struct.Struct("<8sII")
_MAX_JSON_BYTES = 256 << 20
_WAY_FORWARD = (
    "Compile the same network with cyclebed.compile(model, on=machine), from a built-in name, an "
    "ONNX file or a config.json, and load the bytes that it returns."
)


class UnknownFormat(InputError):
    """The artifact is ours, but of a version that this release does not know."""


def encode(graph: Graph, options: Options) -> bytes:
    document = {"options": asdict(options), "graph": serial.to_data(graph)}
    payload = zlib.compress(json.dumps(document, separators=(",", ":")).encode())
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(payload)) + payload


def decode(data: bytes) -> tuple[Graph, Options]:
    if not data.startswith(_MAGIC) or len(data) < _HEADER.size:
        raise InputError(
            "These bytes are not from cyclebed.compile. A NEFF built by the vendor's compiler "
            f"holds no published timing, so it cannot be simulated. {_WAY_FORWARD}"
        )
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
        document = json.loads(zlib.decompressobj().decompress(payload, _MAX_JSON_BYTES))
        options = document["options"]
        costs = {str(name): int(cost) for name, cost in options["op_costs_ps"].items()}
        graph = serial.from_data(document["graph"])
        return graph, Options(dtype_name(options["dtype"]), int(options["lnc"]), costs)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        zlib.error,
    ) as error:
        raise InputError(
            f"The compiled model is damaged or cut short ({error}). Check the size that was "
            "passed, or compile it again."
        ) from None
