"""The shape of a network's input, from the sizes that the user asked for."""

from collections.abc import Sequence
from numbers import Integral

from cyclebed.models.shapes import DEFAULT_SEQ_LEN, Sizes
from cyclebed.sim.errors import InputError, suggest

TEXT_INPUTS = ("input_ids", "attention_mask")


def image_shape(sizes: Sizes, model: str, name: str, usual: Sequence[int]) -> tuple[int, ...]:
    """(batch, channels, height, width) of the input `name`, whose last three are `usual`."""
    if sizes.seq_len is not None:
        raise InputError(
            f"{model}: seq_len = {sizes.seq_len!r} does not apply to an image model. Leave it out."
        )
    shape = _given(sizes, model, (name,), ("batch", "channels", "height", "width"))
    if shape and shape[1] != usual[0]:
        raise InputError(
            f"{model}: shapes gives {name!r} as {shape}, but the model takes {usual[0]} channels. "
            "The order is (batch, channels, height, width)."
        )
    return shape or (batch_size(sizes, model), *usual)


def text_shape(sizes: Sizes, model: str) -> tuple[int, ...]:
    """(batch, seq_len) of both `TEXT_INPUTS`."""
    seq_len = None if sizes.seq_len is None else checked_count(sizes.seq_len, "seq_len", model)
    shape = _given(sizes, model, TEXT_INPUTS, ("batch", "seq_len"))
    if shape and seq_len not in (None, shape[1]):
        raise InputError(f"{model}: seq_len = {seq_len}, but shapes gives {shape}. Set only one.")
    return shape or (batch_size(sizes, model), seq_len or DEFAULT_SEQ_LEN)


def batch_size(sizes: Sizes, model: str) -> int:
    """`sizes.batch`, checked."""
    return checked_count(sizes.batch, "batch", model)


def _given(
    sizes: Sizes, model: str, inputs: Sequence[str], axes: Sequence[str]
) -> tuple[int, ...] | None:
    """The shape that `sizes.shapes` gives to `inputs`, which all have the same."""
    found: tuple[int, ...] | None = None
    for name, value in sizes.shapes.items():
        if name not in inputs:
            raise InputError(
                f"{model}: shapes names {name!r}, which is not an input.{suggest(name, inputs)}"
            )
        if not isinstance(value, Sequence) or len(value) != len(axes):
            raise InputError(
                f"{model}: shapes gives {name!r} as {value!r}, but it takes ({', '.join(axes)})."
            )
        shape = tuple(
            checked_count(size, f"the {axis} of {name!r}", model)
            for axis, size in zip(axes, value, strict=True)
        )
        if found not in (None, shape):
            raise InputError(f"{model}: {' and '.join(inputs)} must have the same shape.")
        if batch_size(sizes, model) not in (1, shape[0]):
            raise InputError(
                f"{model}: batch = {sizes.batch}, but shapes gives {name!r} as {shape}. "
                "Set only one."
            )
        found = shape
    return found


def checked_count(value: object, what: str, model: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{model}: {what} must be a whole number of 1 or more, not {value!r}.")
    return int(value)
