"""Giving every dimension of a file's inputs a size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from onnx import GraphProto, ValueInfoProto

from cyclebed.models.graph import Tensor
from cyclebed.models.onnx.declared import Input, Role, read_input, unknown_dim
from cyclebed.models.onnx.loading import all_graphs
from cyclebed.models.onnx.node import Value, dtype_of
from cyclebed.models.onnx.time_axes import time_axes
from cyclebed.models.onnx.weightless import absent_weights
from cyclebed.models.shape_rules import resized
from cyclebed.models.shapes import DEFAULT_SEQ_LEN, Shape, Sizes, spell
from cyclebed.sim.errors import InputError, suggest

_LARGEST_SIZE = 2**31


@dataclass(frozen=True, slots=True)
class Binding:
    """The sizes at which to read a file."""

    inputs: tuple[Value, ...]
    symbols: Mapping[str, int]
    warnings: tuple[str, ...]
    weights: tuple[Value, ...]
    """What the file lists as inputs, but are its weights."""
    inner: Mapping[str, int | Sequence[int]]
    """The part of `shapes` that is for sizes that depend on the data."""
    batch_axes: Mapping[str, int]
    copies: int = 1
    """How many runs at these sizes make up the batch that was asked for."""
    single: "Binding | None" = None
    """The same as copies of batch 1, for a file whose batch proves less open than it says."""


def bind(graph: GraphProto, sizes: Sizes) -> Binding:
    for option, size in (("batch", sizes.batch), ("seq_len", sizes.seq_len)):
        if size is not None and not 1 <= size <= _LARGEST_SIZE:
            raise InputError(f"{option} must be from 1 to {_LARGEST_SIZE}, not {size}.")
    stored = {tensor.name for tensor in graph.initializer}
    stored |= {tensor.values.name for tensor in graph.sparse_initializer}
    declared = [value for value in graph.input if value.name not in stored]
    if not declared:
        raise InputError("the model has no inputs, so there is nothing to time.")
    if len({value.name for value in declared}) < len(declared):
        raise InputError("the file is damaged: two inputs have the same name.")
    return _Binder(graph, declared, sizes).binding()


class _Binder:
    """Sizes come from `shapes` first, then from the part that a dimension plays."""

    def __init__(self, graph: GraphProto, declared: Sequence[ValueInfoProto], sizes: Sizes) -> None:
        self.sizes = sizes
        self.warnings: list[str] = []
        names = {value.name for value in declared}
        self.whole = {k: _sizes(k, v) for k, v in sizes.shapes.items() if k in names}
        absent, axes = absent_weights(graph, self.whole), time_axes(graph)
        inputs = [read_input(v, self.whole.get(v.name), axes.get(v.name)) for v in declared]
        self.inputs = [input_ for input_ in inputs if input_.name not in absent]
        self.weights = tuple(_weight(input_) for input_ in inputs if input_.name in absent)
        if absent:
            self.warnings.append(
                f"The file stores no weights, so {len(absent):,} of its inputs are timed as "
                f"weights that stay on the device, such as {', '.join(map(repr, absent[:3]))}. "
                "Give the shape of one in `shapes` to keep it an input."
            )
        self.inner: dict[str, int | Sequence[int]] = {}
        self.symbols = self._given_symbols(graph)

        places = [(input_, axis) for input_ in self.inputs for axis in range(len(input_.dims))]
        # A name plays one part throughout the file, even where its position does not show it.
        named = {i.dims[axis]: i.role(axis) for i, axis in places if i.dims[axis] and i.role(axis)}
        self.roles = {(i.name, axis): named.get(i.dims[axis], i.role(axis)) for i, axis in places}
        taken = [(self.roles[i.name, axis], self._given(i, axis)) for i, axis in places]
        still_open = {role for role, size in taken if size is None}
        # The parts that `shapes` has sized everywhere, which leaves batch or seq_len nothing to do.
        self.overridden = {
            role: size
            for role, size in reversed(taken)
            if role and role not in still_open and size is not None
        }

    def binding(self) -> Binding:
        seq_len = self._seq_len()
        fixed = [i for i in self.inputs if len(i.dims) > 1 and not self._has_open_batch(i)]
        fixed = [input_ for input_ in fixed if input_.batch_axis is not None]
        if Role.BATCH not in self.roles.values():
            return self._at_fixed_batch(fixed, seq_len)
        batch = self._batch(self.overridden.get(Role.BATCH))
        shapes = self._shapes(batch, seq_len)
        lone = next((i.name for i in fixed if shapes[i.name][i.batch_axis or 0] == 1), None)
        if batch == 1:
            return self._binding(shapes)
        if lone is None:
            return replace(self._binding(shapes), single=self._single(shapes, batch))
        if Role.BATCH not in self.overridden:
            return self._single(shapes, batch)  # so that the work on the lone sample grows too
        self.warnings.append(f"The file fixes {lone!r} at one sample, and it stays so.")
        return self._binding(shapes)

    def _batch(self, given: int | None) -> int:
        if given is None:
            return self.sizes.batch
        if given < 1:
            raise InputError("shapes gives a batch of 0.")
        self._note_override("batch", self.sizes.batch, given, default=1)
        return given

    def _at_fixed_batch(self, fixed: Sequence[Input], seq_len: int) -> Binding:
        shapes = self._shapes(1, seq_len)
        stated = {i.name: i.dims[i.batch_axis or 0] for i in fixed}
        leader = next(
            (i for i in fixed if stated[i.name] and isinstance(stated[i.name], int)), None
        )
        exported = int(stated[leader.name]) if leader else 1
        batch = self.sizes.batch
        if leader and leader.name in self.whole:
            batch = self._batch(self.whole[leader.name][leader.batch_axis or 0])
            for input_ in fixed:
                name, axis = input_.name, input_.batch_axis or 0
                if stated[name] == exported and shapes[name][axis] == batch:
                    shapes[name] = resized(shapes[name], axis, exported)
        if leader and exported > 1:
            place = f"axis {leader.batch_axis}" if leader.batch_axis else "the first axis"
            fact = f"fixed at batch {exported} ({place} of {leader.name!r})"
            if batch == 1 and leader.name not in self.whole:
                self.warnings.append(f"The file is {fact}, so all figures are for that batch.")
                batch = exported
            elif batch % exported:
                raise InputError(
                    f"the file is {fact}, so it cannot run at batch {batch}. Use a multiple of "
                    f"{exported}, or export it again with batch 1 or a dynamic batch."
                )
            elif batch != exported:
                self.warnings.append(f"The file is {fact}, and is scaled to batch {batch}.")
        return self._binding(shapes, copies=batch // exported)

    def _single(self, shapes: Mapping[str, Shape], batch: int) -> Binding:
        batched = {
            (name, axis)
            for (name, axis), role in self.roles.items()
            if role is Role.BATCH and shapes[name][axis] == batch
        }
        single = {
            name: tuple(1 if (name, axis) in batched else n for axis, n in enumerate(shape))
            for name, shape in shapes.items()
        }
        return self._binding(single, copies=batch)

    def _binding(self, shapes: Mapping[str, Shape], copies: int = 1) -> Binding:
        values, warnings = [], list(self.warnings)
        symbols: dict[str, int] = {}
        for input_ in self.inputs:
            name, shape = input_.name, shapes[input_.name]
            tensor = Tensor(name, shape, dtype_of(input_.element_type))
            values.append(Value(tensor, input_.element_type))
            pairs = list(zip(input_.dims, shape, strict=True))
            symbols |= {dim: size for dim, size in pairs if dim and isinstance(dim, str)}
            if any(isinstance(dim, int) and dim != size for dim, size in pairs):
                warnings.append(
                    f"The file fixes {name!r} at {spell([d or '?' for d in input_.dims])}, but it "
                    f"is read at {spell(shape)}. Sizes that the exporter wrote into nodes stay."
                )
            if not tensor.elements:
                warnings.append(f"The input {name!r} is empty ({spell(shape)}): it brings no work.")
        axes = {input_.name: input_.batch_axis for input_ in self.inputs if input_.batch_axis}
        return Binding(
            tuple(values), symbols, tuple(warnings), self.weights, self.inner, axes, copies
        )

    def _shapes(self, batch: int, seq_len: int) -> dict[str, Shape]:
        by_role = {Role.BATCH: batch, Role.SEQUENCE: seq_len}
        known = dict(self.symbols)
        for input_ in self.inputs:
            for axis, dim in enumerate(input_.dims):
                if dim and (role := self.roles[input_.name, axis]):
                    known.setdefault(str(dim), by_role[role])

        def size(input_: Input, axis: int) -> int:
            if (given := self._given(input_, axis)) is not None:
                return given
            if role := self.roles[input_.name, axis]:
                return by_role[role]
            # A fixed size, or a sum such as "past_sequence_length + sequence_length".
            terms = [term.strip() for term in str(input_.dims[axis]).split("+")]
            if not all(term.isdecimal() or term in known for term in terms):
                raise unknown_dim(input_, axis)
            return sum(int(term) if term.isdecimal() else known[term] for term in terms)

        return {i.name: tuple(size(i, axis) for axis in range(len(i.dims))) for i in self.inputs}

    def _seq_len(self) -> int:
        asked = self.sizes.seq_len
        if Role.SEQUENCE in self.overridden:
            self._note_override("seq_len", asked, self.overridden[Role.SEQUENCE], default=None)
            return self.overridden[Role.SEQUENCE]
        if Role.SEQUENCE in self.roles.values():
            if asked is None:
                self.warnings.append(
                    f"The file leaves the sequence length open, so {DEFAULT_SEQ_LEN} is assumed. "
                    "Set seq_len to change it."
                )
        elif asked is not None:
            self._check_fixed_length(asked)
        return asked or DEFAULT_SEQ_LEN

    def _check_fixed_length(self, asked: int) -> None:
        shapes = self._shapes(self.sizes.batch, asked)
        sequences = [i for i in self.inputs if i.holds_tokens]
        sequences = sequences or [i for i in self.inputs if len(i.dims) == 3]
        lengths = [
            shapes[i.name][i.axes.time] for i in self.inputs if i.axes and i.axes.time is not None
        ]
        if asked not in (lengths or [shapes[input_.name][1] for input_ in sequences]):
            listed = ", ".join(f"{name!r} is {spell(shape)}" for name, shape in shapes.items())
            raise InputError(
                f"seq_len = {asked} cannot be applied: no input has an open sequence length "
                f"({listed}). Leave seq_len out, or export the model with a dynamic length."
            )

    def _given_symbols(self, graph: GraphProto) -> dict[str, int]:
        """The sizes of named dimensions that `shapes` gives, by name or within a whole shape."""
        open_dims = [d for i in self.inputs for d in i.dims if d and isinstance(d, str)]
        symbols = {
            dim: size
            for input_ in self.inputs
            for dim, size in zip(input_.dims, self.whole.get(input_.name, ()), strict=False)
            if dim and isinstance(dim, str)
        }
        for key, given in self.sizes.shapes.items():
            if key in self.whole:
                continue
            if key not in open_dims and key in _inner_names(graph):
                self.inner[key] = given
                continue
            if key not in open_dims:
                raise InputError(
                    f"shapes names {key!r}, which is neither an input nor an open dimension."
                    + suggest(key, [*(input_.name for input_ in self.inputs), *open_dims])
                )
            shape = _sizes(key, given)
            if len(shape) != 1:
                raise InputError(f"{key!r} is one dimension, but shapes gives it {spell(shape)}.")
            symbols[key] = shape[0]
        return symbols

    def _given(self, input_: Input, axis: int) -> int | None:
        if input_.name in self.whole:
            return self.whole[input_.name][axis]
        dim = input_.dims[axis]
        return self.symbols.get(dim) if isinstance(dim, str) else None

    def _has_open_batch(self, input_: Input) -> bool:
        return any(self.roles[input_.name, axis] is Role.BATCH for axis in range(len(input_.dims)))

    def _note_override(
        self, option: str, asked: int | None, size: int, default: int | None
    ) -> None:
        if asked not in (default, size):
            self.warnings.append(f"{option} = {asked} is not applied: shapes sets it to {size}.")


def _weight(input_: Input) -> Value:
    shape, dtype = tuple(map(int, input_.dims)), dtype_of(input_.element_type)
    return Value(Tensor(input_.name, shape, dtype, constant=True), input_.element_type)


def _inner_names(graph: GraphProto) -> set[str]:
    """The names of nodes, of their results, and of the dimensions that those are declared with."""
    names: set[str] = set()
    for each in all_graphs(graph):
        names.update(name for node in each.node for name in (node.name, *node.output))
        for value in (*each.value_info, *each.output):
            names.update(dim.dim_param for dim in value.type.tensor_type.shape.dim)
    return names


def _sizes(key: str, given: int | Sequence[int]) -> Shape:
    sizes = given if isinstance(given, Sequence) else [given]
    if not all(isinstance(size, Integral) and 0 <= size <= _LARGEST_SIZE for size in sizes):
        raise InputError(
            f"shapes gives {key!r} as {given!r}. Use whole numbers from 0 to {_LARGEST_SIZE}."
        )
    return tuple(map(int, sizes))
