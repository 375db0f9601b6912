"""The number formats of a decoder: what it computes in, and how its weights are stored."""

from typing import NamedTuple

from cyclebed.devices.neuron.instructions import ITEM_BYTES
from cyclebed.devices.neuron.options import PRECISIONS, Options, dtype_name
from cyclebed.models.decoders import quantisation
from cyclebed.models.decoders.decoder import Decoder, Quantisation
from cyclebed.sim.errors import InputError, suggest


class Formats(NamedTuple):
    dtype: str
    stored: Quantisation | None
    """None where the weights are kept as they are multiplied."""

    @classmethod
    def of(cls, model: Decoder, dtype: str | None, weight_dtype: str | None) -> "Formats":
        """A `weight_dtype` takes the place of the config's own quantisation."""
        dtype, stored = dtype_name(dtype or Options.dtype), model.quantisation
        if dtype == "int8":  # which is storage only
            dtype, weight_dtype = Options.dtype, weight_dtype or dtype
        if weight_dtype and weight_dtype.lower() in quantisation.NAMES:
            stored = quantisation.named(weight_dtype.lower())
        elif weight_dtype:
            _check_unquantised(weight_dtype, dtype)
            stored = None
        is_narrower = stored and stored.bits < 8 * PRECISIONS[dtype].weight_bytes
        return cls(dtype, stored if is_narrower else None)

    @property
    def activations(self) -> str:
        """Also the type of the KV cache."""
        return PRECISIONS[self.dtype].activations

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.activations]

    @property
    def attention_bits(self) -> float | None:
        return self.stored.bits if self.stored and self.stored.attention else None

    @property
    def feed_forward_bits(self) -> float | None:
        return self.stored.bits if self.stored else None

    def weight_bytes(self, model: Decoder) -> int:
        weights, plain_bits = model.weights, 8 * PRECISIONS[self.dtype].weight_bytes
        bits = (
            weights.attention * (self.attention_bits or plain_bits)
            + weights.feed_forward * (self.feed_forward_bits or plain_bits)
            + (weights.outer + weights.tables) * plain_bits
        )
        return round(bits / 8)

    def __str__(self) -> str:
        return f"{self.dtype} with {self.stored.name} weights" if self.stored else self.dtype


def _check_unquantised(weight_dtype: str, dtype: str) -> None:
    try:
        size_bytes = PRECISIONS[dtype_name(weight_dtype)].weight_bytes
    except InputError:
        size_bytes = 0
    if size_bytes != PRECISIONS[dtype].weight_bytes:
        hint = suggest("", (dtype, *quantisation.NAMES))
        raise InputError(f"A model in {dtype} cannot have the weight dtype {weight_dtype!r}.{hint}")
