"""Making one straight run of a file's branches and loops, and of sizes that depend on data."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from cyclebed.models.graph import Graph, Kind, Tensor
from cyclebed.models.importing.builder import Builder, prune
from cyclebed.models.input_shapes import checked_count
from cyclebed.models.shape_rules import resized
from cyclebed.models.shapes import Shape, spell
from cyclebed.sim.errors import InputError, suggest

_MOST_STEPS = 20_000
_MOST_OPERATORS = 200_000

_Results = TypeVar("_Results")


class Control:
    """`given` is the part of `shapes` that is not about the inputs."""

    def __init__(self, builder: Builder, given: Mapping[str, int | Sequence[int]]) -> None:
        self.warnings: list[str] = []
        self._builder = builder
        self._given = given
        self._asked: dict[str, None] = {}
        self._steps = 0

    def given(self, key: str) -> Shape | None:
        self._asked[key] = None
        if (value := self._given.get(key)) is None:
            return None
        sizes = value if isinstance(value, Sequence) else [value]
        return tuple(checked_count(size, repr(key), "shapes") for size in sizes)

    def check_all_used(self) -> None:
        for key in self._given:
            if key not in self._asked:
                raise InputError(
                    f"shapes names {key!r}, which is neither an input, an open dimension nor a "
                    f"size that depends on the data.{suggest(key, list(self._asked))}"
                )

    def dearer(
        self,
        what: str,
        branches: Mapping[str, Callable[[], _Results]],
        tensors: Callable[[_Results], list[Tensor]],
    ) -> _Results:
        """Builds every branch. Nothing reads the cheaper one, so it is pruned."""
        results, work = {}, {}
        for name, build in branches.items():
            start = len(self._builder.operators)
            results[name] = build()
            added = tuple(self._builder.operators[start:])
            # Pruned, or an inner branch that lost would count for the one around it.
            part = prune(Graph(name, (), tuple(tensors(results[name])), added))
            computing = (op for op in part.operators if op.kind is not Kind.RESHAPE)
            work[name] = part.macs, sum(op.output.elements for op in computing)
        taken = max(work, key=work.__getitem__)
        self.warnings.append(
            f"The condition of {what} depends on the data, so its dearer branch is timed: {taken}."
        )
        return results[taken]

    def trips(self, what: str, key: str, most: int | None) -> int:
        """How often a loop runs when the data decide. `most` is the limit that the file sets."""
        if most is not None and most >= 2**31 - 1:  # how exporters write that there is no limit
            most = None
        if (given := self.given(key)) is not None:
            if len(given) != 1 or (most is not None and given[0] > most):
                limit = "" if most is None else f", of at most {most:,}"
                raise InputError(f"shapes must give {key!r} as one number of steps{limit}.")
            return given[0]
        if most is None or most > _MOST_STEPS:
            raise InputError(f"the trip count of {what} depends on the data. {how_to_give(key)}")
        self.warnings.append(
            f"The trip count of {what} depends on the data, so its maximum of {most:,} is timed. "
            + how_to_give(key)
        )
        return most

    def count_step(self, what: str) -> None:
        """Also bounds loops inside loops, and those that never end."""
        self._steps += 1
        check_size(self._builder, what, self._steps)


def how_to_give(key: str, form: str = "N") -> str:
    return f"Give it as `--shape {key}={form}`, or under that name in `shapes`."


def filled(key: str, shape: Shape, open_axes: Sequence[int], given: Shape) -> Shape:
    """`shape` with what was `given`: a size for its one open axis, or else all of it."""
    if len(given) == len(open_axes) == 1:
        return resized(shape, open_axes[0], *given)
    if len(given) != len(shape) or any(
        size != shape[axis] for axis, size in enumerate(given) if axis not in open_axes
    ):
        pattern = spell(["?" if axis in open_axes else n for axis, n in enumerate(shape)])
        raise InputError(f"shapes gives {key!r} as {spell(given)}, but it is {pattern}.")
    return given


def check_size(b: Builder, what: str, steps: int) -> None:
    if steps > _MOST_STEPS or len(b.operators) > _MOST_OPERATORS:
        raise InputError(
            f"{what} is too long to unroll: the limits are {_MOST_STEPS:,} steps and "
            f"{_MOST_OPERATORS:,} operators. Time two shorter lengths, and extrapolate."
        )


def decided_by(b: Builder, conditions: Sequence[Tensor], results: Sequence[Tensor]) -> list[Tensor]:
    """`results`, made to wait for `conditions`, so that the work behind those is not pruned."""
    computed = [b.reshape(x, ()) for x in dict.fromkeys(conditions) if not x.constant]
    if not computed:
        return list(results)
    condition = computed[0]
    if len(computed) > 1:
        condition = b.reduce("min", stack(b, computed, 0), (0,), keep=False)
    return [b.pointwise("select", condition, x, x, dtype=x.dtype) for x in results]


def as_state(b: Builder, x: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """A constant first state, filled in at run time so that the first step is like the others."""
    source = next((each for each in sources if not each.constant and each.elements), None)
    if not x.constant or source is None:
        return x
    corner = b.reshape(b.slice(source, (1,) * len(source.shape)), (1,) * len(x.shape))
    return b.copy("expand", [x, corner], x.shape)


def step_of(b: Builder, x: Tensor, axis: int) -> Tensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    return b.reshape(b.slice(x, (*before, 1, *after)), (*before, *after))


def stack(b: Builder, parts: Sequence[Tensor], axis: int) -> Tensor:
    if len({part.shape for part in parts}) != 1:
        raise ValueError("it has no steps, or their results differ in shape")
    shape = (*parts[0].shape[:axis], len(parts), *parts[0].shape[axis:])
    return b.reshape(parts[0], shape) if len(parts) == 1 else b.copy("concat", parts, shape)
