"""What the hardware allows a kernel. Each broken rule is told with the user's line."""

from collections.abc import Collection
from math import ceil

from cyclebed.devices.neuron.instructions import Form
from cyclebed.devices.neuron.kernel.cells import Cell, cells_of_tiles
from cyclebed.devices.neuron.kernel.functions import SCALAR_FUNCTIONS, VECTOR_FUNCTIONS
from cyclebed.devices.neuron.kernel.steps import ACCUMULATE, Kernel, Step
from cyclebed.devices.neuron.kernel.tiles import Role, Tile, array_of, box_of, describe, space_of
from cyclebed.devices.neuron.program import Space
from cyclebed.devices.neuron.schema import PSUM_ITEM_BYTES
from cyclebed.devices.spec import Spec
from cyclebed.models.shapes import spell
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.units import format_size

_REUSE = "A buffer is held until the kernel ends, so make it outside the loop, and reuse it."


def check(kernel: Kernel, spec: Spec) -> None:
    _check_names(kernel)
    for role, usage in room(kernel, spec).items():
        _check_room(kernel, role, *usage)
    for step in kernel.distinct_steps:
        try:
            _check_step(step, spec)
        except InputError as error:
            raise step.line.error(error) from None
    _check_flow(kernel)


def room(kernel: Kernel, spec: Spec) -> dict[Role, tuple[list[int], int]]:
    """For SBUF and PSUM, the bytes that each buffer takes, and those that there are.

    A buffer takes the same room in every partition, however few rows it has.
    """
    partitions = spec.whole("core.partitions")
    grains = {Role.SBUF: 1, Role.PSUM: _bank_columns(spec) * PSUM_ITEM_BYTES}
    return {
        role: (
            [
                _round_up(array.shape[0], partitions) * _round_up(array.row_bytes, grain_bytes)
                for array in kernel.having(role)
            ],
            spec.whole(f"{role}.capacity"),
        )
        for role, grain_bytes in grains.items()
    }


def _check_names(kernel: Kernel) -> None:
    if not kernel.outputs:
        raise InputError(f"{kernel.name} has no result. A kernel declares one with tile.output.")
    names = set[str]()
    for array in kernel.arrays:
        if array.name and array.name in names:
            raise array.line.error(f"There is already a tensor named {array.name!r}.")
        names.add(array.name)
    declared = set(kernel.arrays)
    for step in kernel.distinct_steps:
        for tile in (step.out, *step.sources):
            if array_of(tile) not in declared:
                raise step.line.error(f"{tile} is left over from another call of a kernel.")


def _check_room(kernel: Kernel, role: Role, sizes_bytes: list[int], limit_bytes: int) -> None:
    buffers, used_bytes = kernel.having(role), 0
    for buffer, size_bytes in zip(buffers, sizes_bytes, strict=True):
        if used_bytes + size_bytes > limit_bytes:
            grain = "banks" if role is Role.PSUM else "rounds of the partitions"
            in_a_loop = sum(other.line == buffer.line for other in buffers) > 1
            raise buffer.line.error(
                f"{role.name} is full. In whole {grain}, this buffer takes "
                f"{format_size(size_bytes)}, and {format_size(limit_bytes - used_bytes)} of "
                f"{format_size(limit_bytes)} is left.{f' {_REUSE}' * in_a_loop}"
            )
        used_bytes += size_bytes


def _check_flow(kernel: Kernel) -> None:
    """A step that finds its operands written the first time finds them so ever after."""
    cells, written = cells_of_tiles(kernel), set[Cell]()

    def first_gap(tile: Tile) -> str:
        return next((describe(*cell) for cell in cells[tile] if cell not in written), "")

    for step in kernel.distinct_steps:
        for tile in step.reads:
            if gap := first_gap(tile):
                is_sum = step.function == ACCUMULATE and tile is step.out
                mend = " The first matmul of a sum takes accumulate=False." * is_sum
                raise step.line.error(f"{step.name} reads {gap}, which nothing has written.{mend}")
        written.update(cells[step.out])
    for array in kernel.having(Role.OUTPUT):
        if gap := first_gap(array.whole()):
            raise array.line.error(f"The kernel never writes {gap}.")


def _check_step(step: Step, spec: Spec) -> None:
    if step.unit in ("dma", "matmul") and len(step.sources) < len(step.operands):
        raise InputError(f"{step.unit} works on tiles, not on numbers.")
    if step.unit == "dma":
        _check_dma(step.out, *step.sources)
    elif step.unit == "matmul":
        _check_matmul(spec, step.out, *step.sources)
    else:
        (_check_vector if step.unit == "vector" else _check_scalar)(step)
        _check_lanes(step, spec)


def _check_dma(out: Tile, source: Tile) -> None:
    start, end = space_of(source), space_of(out)
    if {start, end} != {Space.HBM, Space.SBUF}:
        mend = " Copy on the chip with tile.vector." * ({start, end} != {Space.HBM})
        raise InputError(
            f"dma moves between HBM and SBUF, not from {start.value} to {end.value}.{mend}"
        )
    if array_of(out).role is Role.INPUT:
        raise InputError(f"{array_of(out)} is an input. dma takes the tile that it writes first.")
    _check_shape(out, source.shape, f"{source} is")
    if out.dtype != source.dtype:
        raise InputError(
            f"dma cannot turn {source.dtype} into {out.dtype}. Give the buffer the tensor's dtype, "
            "and convert with tile.vector."
        )


def _check_matmul(spec: Spec, out: Tile, stationary: Tile, moving: Tile) -> None:
    _check_reach("matmul writes", [out], [Space.PSUM])
    _check_reach("matmul reads", [stationary, moving], [Space.SBUF])
    (k, m), n = stationary.shape, moving.shape[1]
    if moving.shape[0] != k:
        raise InputError(
            f"matmul computes stationary.T @ moving, so both need the same number of rows, but "
            f"they are {spell(stationary.shape)} and {spell(moving.shape)}."
        )
    if stationary.dtype != moving.dtype:
        raise InputError(f"matmul needs one dtype, not {stationary.dtype} and {moving.dtype}.")
    depth = spec.whole("tensor.fp8_depth") if moving.dtype == "fp8" else 1
    _check_partitions([stationary, moving], spec, depth)
    bank = _bank_columns(spec)
    for what, size, most in (("stationary", m, spec.whole("core.partitions")), ("moving", n, bank)):
        if size > most:
            raise InputError(f"The {what} tile has {size} columns, and may have at most {most}.")
    _check_shape(out, (m, n), "the product is")
    _check_partitions([out], spec)
    if box_of(out)[2] % bank + n > bank:
        raise InputError(f"{out} lies in two banks of {bank} columns, and matmul writes to one.")


def _check_vector(step: Step) -> None:
    _check_function(step, VECTOR_FUNCTIONS)
    count, form, _ = VECTOR_FUNCTIONS[step.function]
    if len(step.operands) != count:
        raise InputError(f"{step.name} takes {'one operand' if count == 1 else 'two operands'}.")
    if step.function == "copy" and not step.sources:
        return
    rows, columns = _first_operand(step).shape
    _check_shape(step.out, (rows, 1 if form is Form.REDUCE else columns), "the result is")
    for tile in step.sources[1:]:
        if tile.shape != (rows, 1):
            _check_shape(tile, (rows, columns), "the first operand is")


def _check_scalar(step: Step) -> None:
    _check_function(step, SCALAR_FUNCTIONS)
    shape = _first_operand(step).shape
    _check_shape(step.out, shape, "the result is")
    for tile in step.sources[1:]:
        _check_shape(tile, (shape[0], 1), "a scale or a bias is a number or")


def _check_lanes(step: Step, spec: Spec) -> None:
    """What Vector and Scalar have in common."""
    tiles = [step.out, *step.sources]
    _check_reach(f"{step.unit} writes", [step.out], [Space.SBUF])
    _check_reach(f"{step.unit} reads", step.sources, [Space.SBUF, Space.PSUM])
    if sum(space_of(tile) is Space.PSUM for tile in step.sources) > 1:
        raise InputError("Only one operand may be in PSUM. Copy the other to SBUF first.")
    _check_partitions(tiles, spec)
    widest, most = max(tile.shape[1] for tile in tiles), spec.whole("sbuf.widest_tile")
    if widest > most:
        raise InputError(f"The tile has {widest:,} columns, and may have at most {most:,}.")


def _check_function(step: Step, known: Collection[str]) -> None:
    if step.function not in known:
        other = "scalar" if step.unit == "vector" else "vector"
        is_others = step.function in (*VECTOR_FUNCTIONS, *SCALAR_FUNCTIONS)
        mend = f" Use tile.{other}." if is_others else suggest(step.function, known)
        raise InputError(f"{step.unit} has no function {step.function!r}.{mend}")


def _first_operand(step: Step) -> Tile:
    if not isinstance(step.operands[0], Tile):
        raise InputError(f"The first operand of {step.name} must be a tile.")
    return step.operands[0]


def _check_reach(does: str, tiles: list[Tile], spaces: list[Space]) -> None:
    for tile in tiles:
        if space_of(tile) not in spaces:
            allowed = " or ".join(space.value for space in spaces)
            raise InputError(f"{does} {allowed}, but {tile} is in {space_of(tile).value}.")


def _check_shape(tile: Tile, shape: tuple[int, int], why: str) -> None:
    if tile.shape != shape:
        raise InputError(
            f"The shapes differ: {tile} is {spell(tile.shape)}, but {why} {spell(shape)}."
        )


def _check_partitions(tiles: list[Tile], spec: Spec, depth: int = 1) -> None:
    """A lane of an engine is wired to one partition, from which it takes `depth` rows."""
    partitions = spec.whole("core.partitions")
    for tile in tiles:
        rows, first = tile.shape[0], box_of(tile)[0] % partitions
        if rows > partitions * depth:
            raise InputError(f"{tile} has {rows} rows, and may have at most {partitions * depth}.")
        if first and first + rows > partitions:
            raise InputError(f"The rows of {tile} cross a multiple of {partitions}.")
        if first != box_of(tiles[0])[0] % partitions:
            raise InputError(
                f"{tiles[0]} and {tile} start in different partitions, and an engine cannot move "
                "rows from one to another."
            )


def _bank_columns(spec: Spec) -> int:
    bank_bytes = spec.whole("psum.capacity") // spec.whole("psum.banks")
    return bank_bytes // spec.whole("core.partitions") // PSUM_ITEM_BYTES


def _round_up(size: int, grain: int) -> int:
    return ceil(size / grain) * grain
