"""Giving a file's inputs the sizes that the user asked for, or saying why they cannot have them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cyclebed.models.graph import Tensor
from cyclebed.models.input_shapes import batch_size, checked_count
from cyclebed.models.shapes import DEFAULT_SEQ_LEN, Shape, Sizes, spell
from cyclebed.models.tflite.rules import pointwise
from cyclebed.models.tflite.stored import StoredModel, StoredTensor, checked_shape
from cyclebed.sim.errors import InputError, suggest

_SEQUENCE_AXIS = 1


@dataclass(frozen=True, slots=True)
class Binding:
    inputs: tuple[Tensor, ...]
    """At the batch that the file was exported with."""
    copies: int
    """How many runs at that batch make up the one that was asked for."""
    warnings: tuple[str, ...]
    inner: Mapping[str, int | Sequence[int]] = field(default_factory=dict)
    """The part of `shapes` that is for sizes that depend on the data."""
    batch_axes: Mapping[str, int] = field(default_factory=dict)


def bind(model: StoredModel, sizes: Sizes, name: str) -> Binding:
    inputs = [model.tensors[number] for number in model.inputs]
    made = {g.tensors[n].name for g in model.subgraphs for op in g.operators for n in op.outputs}
    made -= {tensor.name for tensor in inputs}
    inner = {key: size for key, size in sizes.shapes.items() if key in made}
    # An input that has time first is bound as if it had the batch first, and then turned back.
    turned = {model.tensors[number].name for number in _time_major(model)}
    shapes = {
        key: _turn(size) if key in turned and isinstance(size, Sequence) else size
        for key, size in sizes.shapes.items()
        if key not in inner
    }
    inputs = [
        replace(
            t, shape=_turn(t.shape), open_axes=tuple(1 - a if a < 2 else a for a in t.open_axes)
        )
        if t.name in turned
        else t
        for t in inputs
    ]
    try:
        binding = _Binder(inputs, replace(sizes, shapes=shapes), name).binding()
    except ValueError as error:
        note = " The batch is shown first here, where the file has time first." if turned else ""
        raise InputError(f"{name}: {error}.{note}") from None
    bound = (replace(t, shape=_turn(t.shape)) if t.name in turned else t for t in binding.inputs)
    return replace(binding, inputs=tuple(bound), inner=inner, batch_axes=dict.fromkeys(turned, 1))


def _time_major(model: StoredModel) -> set[int]:
    """The inputs that reach a time-major recurrent operator with their first two axes in place."""
    found: set[int | None] = set()
    for operator in reversed(model.operators):
        kind, feeds = operator.type_name, found.intersection(operator.outputs)
        keeps_axes = kind in pointwise.RULES or kind in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP")
        if operator.options.get("TimeMajor") or (feeds and keeps_axes):
            found.update(operator.inputs[:1])
        elif feeds and kind == "GATHER":
            found.update(operator.inputs[1:])
    return {n for n in model.inputs if n in found and len(model.tensors[n].shape) > 1}


def _turn(shape: Sequence[int]) -> Shape:
    return (*shape[1:2], *shape[:1], *shape[2:])


class _Binder:
    """Raises ValueError for sizes that the file does not allow."""

    def __init__(self, inputs: Sequence[StoredTensor], sizes: Sizes, model: str) -> None:
        self._inputs = inputs
        self._sizes = sizes
        self._model = model
        self._warnings: list[str] = []
        self._leader = next((tensor for tensor in inputs if len(tensor.shape) > 1), None)
        """The input whose first axis is taken to be the batch."""

    def binding(self) -> Binding:
        self._check_inputs()
        given = {t.name: self._given(t) for t in self._inputs if t.name in self._sizes.shapes}
        seq_len = self._seq_len()
        inputs = tuple(
            Tensor(t.name, checked_shape(self._shape(t, given.get(t.name), seq_len)), t.dtype)
            for t in self._inputs
        )
        return Binding(inputs, self._copies(given), tuple(dict.fromkeys(self._warnings)))

    def _check_inputs(self) -> None:
        names = [tensor.name for tensor in self._inputs]
        if not names:
            raise ValueError("the model has no inputs, so there is nothing to time")
        if len(set(names)) < len(names):
            raise ValueError("the file is damaged: two inputs have the same name")
        for tensor in self._inputs:
            if tensor.type_name == "STRING":
                raise ValueError(f"the input {tensor.name!r} is text, which cannot be timed")
            if 0 in tensor.shape:
                raise ValueError(f"the input {tensor.name!r} is empty: {spell(tensor.shape)}")
        for name in self._sizes.shapes:
            if name not in names:
                raise InputError(
                    f"{self._model}: shapes names {name!r}, which is not an input."
                    f"{suggest(name, names)}"
                )

    def _given(self, tensor: StoredTensor) -> Shape:
        value = self._sizes.shapes[tensor.name]
        sizes = value if isinstance(value, Sequence) else (value,)
        shape = tuple(checked_count(n, f"a size of {tensor.name!r}", self._model) for n in sizes)
        if len(shape) != len(tensor.shape) or any(
            size != tensor.shape[axis]
            for axis, size in enumerate(shape)
            if axis not in tensor.open_axes and not self._is_batch(tensor, axis)
        ):
            raise ValueError(
                f"shapes gives {tensor.name!r} as {spell(shape)}, but the file fixes it at "
                f"{_pattern(tensor)}. Export the model again at the size that you need"
            )
        return shape

    def _seq_len(self) -> int | None:
        if self._sizes.seq_len is None:
            return None
        seq_len = checked_count(self._sizes.seq_len, "seq_len", self._model)
        if not any(
            _SEQUENCE_AXIS in tensor.open_axes or tensor.shape[_SEQUENCE_AXIS] == seq_len
            for tensor in filter(_is_sequence, self._inputs)
        ):
            found = ", ".join(f"{t.name!r} is {_pattern(t)}" for t in self._inputs)
            raise ValueError(
                f"seq_len = {seq_len} cannot be applied, because no input has an open sequence "
                f"length ({found}). Leave it out, or export the model again"
            )
        return seq_len

    def _shape(self, tensor: StoredTensor, given: Shape | None, seq_len: int | None) -> Shape:
        return tuple(
            self._open_size(tensor, axis, given, seq_len)
            if axis in tensor.open_axes and not self._is_batch(tensor, axis)
            else size
            for axis, size in enumerate(tensor.shape)
        )

    def _open_size(
        self, tensor: StoredTensor, axis: int, given: Shape | None, seq_len: int | None
    ) -> int:
        is_length = axis == _SEQUENCE_AXIS and _is_sequence(tensor)
        if is_length and seq_len:
            if given and given[axis] != seq_len:
                raise ValueError(
                    f"seq_len = {seq_len}, but shapes gives {spell(given)}. Set only one"
                )
            return seq_len
        if given:
            return given[axis]
        if tensor.shape[axis] > 1:  # the size that it was exported with, not a placeholder
            return tensor.shape[axis]
        if is_length and tensor.dtype in ("int32", "int64"):
            self._warnings.append(
                f"The sequence length is open, and is taken to be {DEFAULT_SEQ_LEN}. "
                "Set seq_len for another."
            )
            return DEFAULT_SEQ_LEN
        raise ValueError(
            f"the input {tensor.name!r} is {_pattern(tensor)}, with a size left open. Give its "
            f'whole shape in shapes, or with --shape "{tensor.name}=..."'
        )

    def _copies(self, given: dict[str, Shape]) -> int:
        exported = self._leader.shape[0] if self._leader else 1
        batch = batch_size(self._sizes, self._model)
        batches = {
            given[t.name][0] for t in self._inputs if t.name in given and self._is_batch(t, 0)
        }
        if batch > 1:
            batches.add(batch)
        if len(batches) > 1:
            raise ValueError(f"batch and shapes give the batches {sorted(batches)}. Give only one")
        if not batches and exported > 1:
            self._warnings.append(
                f"The file is fixed at batch {exported}, so all figures are for that batch."
            )
        batch = batches.pop() if batches else exported
        if batch % exported:
            raise ValueError(
                f"the file is fixed at batch {exported}, so it cannot run at batch {batch}. "
                f"Use a multiple of {exported}, or export it again with batch 1"
            )
        return batch // exported

    def _is_batch(self, tensor: StoredTensor, axis: int) -> bool:
        if axis > 0 or not self._leader or tensor.shape[:1] != self._leader.shape[:1]:
            return False
        # An open vector beside a fixed batch is something else, such as a waveform.
        return len(tensor.shape) > 1 or (
            tensor.shape == (1,) and (0 in tensor.open_axes) == (0 in self._leader.open_axes)
        )


def _is_sequence(tensor: StoredTensor) -> bool:
    """Whether it is shaped like (batch, tokens) or (batch, frames, features)."""
    return len(tensor.shape) in (2, 3)


def _pattern(tensor: StoredTensor) -> str:
    return spell(["?" if axis in tensor.open_axes else n for axis, n in enumerate(tensor.shape)])
