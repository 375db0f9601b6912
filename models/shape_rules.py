"""Shape inference: the shape of an operator's output, by the rules of NumPy and ONNX.

Each function raises ValueError for shapes that do not fit together.
"""

from collections.abc import Iterable, Sequence
from math import prod

from cyclebed.models.shapes import Shape, ceil_div, spell


def axis_of(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start."""
    if not -rank <= axis < rank:
        raise ValueError(f"a tensor of {rank} axes has no axis {axis}")
    return axis % rank


def distinct_axes(axes: Iterable[int], rank: int) -> Shape:
    """The axes of a reduction: counted from the start, in order, and each once."""
    return tuple(sorted({axis_of(axis, rank) for axis in axes}))


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with any number of `sizes` in place of `axis`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def with_rank(shape: Shape, rank: int) -> Shape:
    """`shape` with the leading 1s that broadcasting to `rank` axes gives it."""
    return (1,) * (rank - len(shape)) + shape


def broadcast(*shapes: Shape) -> Shape:
    """As numpy.broadcast_shapes, which refuses shapes too large to allocate."""
    rank = max(map(len, shapes))
    sizes = [set(axis) - {1} for axis in zip(*(with_rank(s, rank) for s in shapes), strict=True)]
    if any(len(each) > 1 for each in sizes):
        raise ValueError(f"{' and '.join(map(spell, shapes))} do not broadcast together")
    return tuple(max(each, default=1) for each in sizes)


def multiplied(a: Shape, b: Shape) -> Shape:
    """(..., m, k) times (..., k, n). The leading axes broadcast."""
    if min(len(a), len(b)) < 2 or a[-1] != b[-2]:
        raise ValueError(f"{spell(a)} cannot be multiplied by {spell(b)}")
    return (*broadcast(a[:-2], b[:-2]), a[-2], b[-1])


def reduced(shape: Shape, axes: Shape, *, keep: bool) -> Shape:
    """Without `axes`, which `keep` leaves as 1."""
    return tuple(1 if i in axes else size for i, size in enumerate(shape) if keep or i not in axes)


def reshaped(shape: Shape, wanted: Sequence[int]) -> Shape:
    """`wanted`, in which one -1 stands for what is left."""
    rest = prod(shape) // max(1, prod(size for size in wanted if size != -1))
    result = tuple(rest if size == -1 else size for size in wanted)
    if prod(result) != prod(shape) or wanted.count(-1) > 1 or min(result, default=0) < 0:
        raise ValueError(f"{spell(shape)} cannot be reshaped to {spell(wanted)}")
    return result


def permuted(shape: Shape, axes: Shape) -> Shape:
    """Output axis i is input axis `axes[i]`."""
    if sorted(axes) != list(range(len(shape))):
        raise ValueError(f"{list(axes)} is not an order of the axes of {spell(shape)}")
    return tuple(shape[axis] for axis in axes)


def sliced(shape: Shape, part: Shape) -> Shape:
    """`part`, if it lies within `shape`."""
    if any(size > whole for size, whole in zip(part, shape, strict=True)):
        raise ValueError(f"{spell(part)} is not a part of {spell(shape)}")
    return part


def joined(shapes: Sequence[Shape], axis: int) -> Shape:
    """The concatenation of shapes that differ only along `axis`."""
    axis = axis_of(axis, len(shapes[0]))
    if len({(len(shape), resized(shape, axis)) for shape in shapes}) > 1:
        listed = " and ".join(dict.fromkeys(map(spell, shapes)))
        raise ValueError(f"{listed} cannot be joined along axis {axis}")
    return resized(shapes[0], axis, sum(shape[axis] for shape in shapes))


def window_positions(
    sides: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    *,
    round_up: bool = False,
) -> Shape:
    """The output sides of a convolution or a pool. `padding` is the sum of both ends' for each.

    With `round_up`, a last window that overhangs the edge counts too.
    """
    positions = []
    for side, span, stride, pad, dilation in zip(
        sides, window, strides, padding, dilations, strict=True
    ):
        if min(stride, dilation, span) < 1:
            raise ValueError(f"no window has size {span}, stride {stride} and dilation {dilation}")
        travel = side + pad - (span - 1) * dilation - 1
        positions.append(1 + (ceil_div(travel, stride) if round_up else travel // stride))
    if min(positions, default=1) < 1:
        raise ValueError(f"a window of {spell(window)} does not fit in {spell(sides)}")
    return tuple(positions)


def per_group(channels: int, groups: int) -> int:
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not split into {groups} groups")
    return channels // groups


def conv_channels(function: str, channels: int, weights: Shape, groups: int) -> int:
    """The output channels of a `conv` or a `transposed` one, with weights as in `Kind.CONV`."""
    first, second = weights[0], weights[1] * groups
    per_group(first, groups)
    taken, made = (second, first) if function == "conv" else (first, second)
    if channels != taken:
        raise ValueError(f"its weights take {taken} channels, but its input has {channels}")
    return made
