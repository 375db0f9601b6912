"""From a kernel's steps to the program of one physical core."""

from collections import defaultdict
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from cyclebed.devices.neuron.instructions import ITEM_BYTES, Dma, Form, Matmul, Scalar, Vector, Work
from cyclebed.devices.neuron.kernel import rules
from cyclebed.devices.neuron.kernel.cells import cells_of_tiles
from cyclebed.devices.neuron.kernel.functions import VECTOR_FUNCTIONS
from cyclebed.devices.neuron.kernel.steps import Kernel, Step
from cyclebed.devices.neuron.kernel.tiles import Array, Line, Tile, array_of, space_of
from cyclebed.devices.neuron.program import (
    ENGINES,
    FIRST_DMA_QUEUE,
    SCALAR,
    TENSOR,
    VECTOR,
    Buffer,
    Program,
    Space,
)
from cyclebed.devices.spec import Spec

_ENGINE_OF = {"matmul": TENSOR, "vector": VECTOR, "scalar": SCALAR}


class Site(NamedTuple):
    """A line of the kernel, as one stream sees it."""

    line: Line
    name: str
    stream: int


@dataclass(frozen=True)
class Lowered:
    program: Program
    sites: dict[Site, Step]
    """Each with its first step. The program's labels count through them."""
    stream_names: dict[int, str]
    stream_of: dict[Step, int]


def lower(kernel: Kernel, spec: Spec) -> Lowered:
    rules.check(kernel, spec)
    stream_of, stream_names = _assign_streams(kernel, spec)
    cells = cells_of_tiles(kernel)
    buffers = {cell: Buffer(cell[0].space) for each in cells.values() for cell in each}
    sites: dict[Site, Step] = {}
    labels: dict[Site, int] = {}
    lowered = {}
    for step, stream in stream_of.items():
        sites.setdefault(site := Site(step.line, step.name, stream), step)
        reads = [buffers[cell] for tile in step.reads for cell in cells[tile]]
        writes = [buffers[cell] for cell in cells[step.out]]
        label = labels.setdefault(site, len(labels))
        lowered[step] = label, stream, _work(step, spec), reads, writes
    program = Program()
    for step in kernel.steps:
        program.label, stream, work, reads, writes = lowered[step]
        program.overwrite(stream, work, reads, writes)
    return Lowered(program, sites, stream_names, stream_of)


def _assign_streams(kernel: Kernel, spec: Spec) -> tuple[dict[Step, int], dict[int, str]]:
    """Each tensor has a queue for its loads and another for its stores, while queues last."""
    stream_of, names = {}, dict(enumerate(ENGINES))
    turns: dict[str, dict[Array, int]] = {"load": {}, "store": {}}
    sharers: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for step in kernel.distinct_steps:
        if step.unit != "dma":
            stream_of[step] = _ENGINE_OF[step.unit]
            continue
        stores = space_of(step.out) is Space.HBM
        verb, tensor = ("store", step.out) if stores else ("load", step.sources[0])
        turn = turns[verb].setdefault(array_of(tensor), len(turns[verb]))
        stream = stream_of[step] = FIRST_DMA_QUEUE + (2 * turn + stores) % spec.whole("dma.queues")
        sharers[stream][f"{verb} {array_of(tensor)}"] = None
    return stream_of, names | {stream: ", ".join(uses) for stream, uses in sharers.items()}


def _work(step: Step, spec: Spec) -> Work:
    rows, columns = step.out.shape
    if step.unit == "dma":
        partitions, run_bytes = spec.whole("core.partitions"), columns * ITEM_BYTES[step.out.dtype]
        partition_bytes = ceil(rows / partitions) * run_bytes
        return Dma(rows * run_bytes, min(rows, partitions), partition_bytes, run_bytes)
    if step.unit == "matmul":
        return Matmul(rows, columns, step.sources[0].dtype)
    tiles = [step.out, *step.sources]
    n = max(tile.shape[1] for tile in tiles)
    streamed = [tile for tile in tiles if tile.shape[1] == n]  # a lone column is read just once
    psum = any(space_of(tile) is Space.PSUM for tile in tiles)
    if step.unit == "scalar":
        return Scalar(n, _slowest_dtype(streamed), psum)
    operands, form, _ = VECTOR_FUNCTIONS[step.function]
    if operands == 2 and len(streamed) == 2:
        form = Form.ONE_INPUT
    return Vector(form, n, _slowest_dtype(streamed), psum)


def _slowest_dtype(tiles: list[Tile]) -> str:
    """An engine's faster modes need 16 bits, and some BF16, in all the tiles that are in SBUF."""
    dtypes = {tile.dtype for tile in tiles if space_of(tile) is Space.SBUF} or {"fp32"}
    return next(dtype for dtype in ("fp32", "tf32", "fp8", "fp16", "bf16") if dtype in dtypes)
