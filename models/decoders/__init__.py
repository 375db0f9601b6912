"""Loading a decoder-only language model by its name or from its config.json."""

from functools import partial
from pathlib import Path

from cyclebed.models import loader, zoo
from cyclebed.models.decoders import quantisation, reader
from cyclebed.models.decoders.decoder import Decoder
from cyclebed.models.decoders.families import FAMILIES
from cyclebed.models.huggingface import families, sentences
from cyclebed.sim.errors import InputError


def load(model: str | Path) -> Decoder:
    """The decoder of a built-in name, a config.json or its folder, or a Hugging Face Hub name."""
    source = loader.locate(model, Path())
    values = loader.config_of(source)
    if values is None:
        missing = isinstance(source, Path) and not source.exists()
        raise InputError(
            f"{model}: {'no such file' if missing else 'this is not a decoder'}. Give one of "
            f"{', '.join(zoo.DECODERS)}, a config.json, or a Hugging Face model name."
        )
    sidecar = loader.values_beside(source, quantisation.SIDECAR)
    return reader.from_config(
        values, name=loader.name_of(source), where=str(source), sidecar=sidecar
    )


def is_decoder(model: object, tp: int = 1) -> bool:
    """Whether a model is run token by token, and not as a network of one pass.

    GPT-2 can be either, and is a decoder only across cores. A language model of a type that is not
    modelled counts too, so that `load` refuses it by name.
    """
    values = loader.config_named(model)
    if values is None:
        return False
    kind = str(reader.text_model(values).get("model_type"))
    if kind in families.FAMILIES:
        return kind in FAMILIES and tp != 1
    return kind in FAMILIES or "causallm" in str(values.get("architectures")).lower()


def generates(model: str | Path) -> bool:
    """Whether it is a modelled decoder that writes text, and no classifier or embedding model."""
    if not (is_decoder(model) and is_modelled(model)):
        return False
    source = loader.locate(model, Path())
    names = str((loader.config_of(source) or {}).get("architectures") or "CausalLM").lower()
    has_head = "causallm" in names or "generation" in names
    return has_head and not sentences.modules(partial(loader.json_beside, source))


def is_modelled(model: str | Path) -> bool:
    """Whether its type is one of the decoders that can be run token by token."""
    values = loader.config_named(model) or {}
    return str(reader.text_model(values).get("model_type")) in FAMILIES
