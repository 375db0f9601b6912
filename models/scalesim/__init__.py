"""Reading a SCALE-Sim topology: a CSV file of convolutions, or of matrix products.

Sizes mean what they do in SCALE-Sim. There is no padding and no bias, an output side is
ceil((input - filter) / stride) + 1, and a convolution with `DP` in its name is depthwise. A matrix
product is an M x K input times K x N weights.

The rows say nothing of how layers connect, so they become a chain. A layer takes the output of the
one before it if the shapes match, and otherwise a COPY of it (function `adapt`) in the shape that
it needs. Only the first input and the last output cross the host link.
"""

from pathlib import Path

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Graph, Tensor
from cyclebed.models.input_shapes import batch_size
from cyclebed.models.scalesim.topology import GEMM, Row, at_lines, read_rows
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError


def read_topology(path: Path, sizes: Sizes) -> Graph:
    """The chain of a file's layers, from `input` to `output`. `sizes.batch` multiplies each M."""
    if sizes.seq_len is not None or sizes.shapes:
        given = "shapes" if sizes.shapes else "seq_len"
        raise InputError(f"{path}: {given} does not apply, as each row fixes its own sizes.")
    batch = batch_size(sizes, str(path))
    rows, warnings = read_rows(path)
    net = GraphBuilder(path.stem)
    for sentence in warnings:
        net.warn(sentence)
    if multiplied := [row.line for row in rows if _is_depthwise(row) and row.sizes[-2] > 1]:
        net.warn(
            "A DP row applies all its filters to each channel, as in SCALE-Sim; a usual depthwise "
            f"layer has filters = 1: {at_lines(multiplied)}."
        )

    x = net.input("input", _input_shape(rows[0], batch))
    for row in rows:
        name = row.name if row.name not in ("", "input", "output") else f"line{row.line}"
        if x.shape != (shape := _input_shape(row, batch)):
            x = net.copy("adapt", (x,), shape, name=f"{name}.adapt")
        if _is_product(row):
            x = net.dense(x, row.sizes[1], bias=False, name=name)
        else:
            x = _convolve(net, x, row, name, path)
    return net.build(output=x)


def _is_product(row: Row) -> bool:
    return len(row.sizes) == len(GEMM)


def _is_depthwise(row: Row) -> bool:
    return not _is_product(row) and "DP" in row.name


def _input_shape(row: Row, batch: int) -> tuple[int, ...]:
    if _is_product(row):
        m, _, k = row.sizes
        return batch * m, k
    height, width, _, _, channels, _, _ = row.sizes
    return batch, channels, height, width


def _convolve(net: GraphBuilder, x: Tensor, row: Row, name: str, path: Path) -> Tensor:
    height, width, *window, channels, filters, stride = row.sizes
    if window[0] > height or window[1] > width:
        raise InputError(
            f"{path}, line {row.line}: the {window[0]} x {window[1]} filter is larger than the "
            f"{height} x {width} input. Include any padding in the input's size."
        )
    groups = channels if _is_depthwise(row) else 1
    return net.conv(
        x,
        groups * filters,
        window,
        stride=stride,
        groups=groups,
        bias=False,
        round_up=True,
        name=name,
    )
