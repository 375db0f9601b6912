"""Loading a decoder-only language model by its name or from its config.json."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cyclebed.inputs.files import starts_like_json
from cyclebed.models import loader, zoo
from cyclebed.models.decoders import quantisation, reader
from cyclebed.models.decoders.decoder import Decoder
from cyclebed.models.decoders.families import FAMILIES
from cyclebed.models.huggingface import config, families
from cyclebed.sim.errors import InputError


def load(model: str | Path) -> Decoder:
    """The decoder of a built-in name, a config.json or its folder, or a Hugging Face Hub name."""
    source = loader.locate(model, Path())
    values = _config(source)
    if values is None:
        missing = isinstance(source, Path) and not source.exists()
        raise InputError(
            f"{model}: {'no such file' if missing else 'this is not a decoder'}. Give one of "
            f"{', '.join(zoo.DECODERS)}, a config.json, or a Hugging Face model name."
        )
    return reader.from_config(
        values, name=_name(source), where=str(source), sidecar=_sidecar(source)
    )


def is_decoder(model: object, tp: int = 1) -> bool:
    """Whether a model is run token by token, and not as a network of one pass.

    GPT-2 can be either, and is a decoder only across cores. A language model of a type that is not
    modelled counts too, so that `load` refuses it by name.
    """
    values = _config(loader.locate(model, Path())) if isinstance(model, str | Path) else None
    if values is None:
        return False
    kind = str(reader.text_model(values).get("model_type"))
    if kind in families.FAMILIES:
        return kind in FAMILIES and tp != 1
    return kind in FAMILIES or "causallm" in str(values.get("architectures")).lower()


def _config(source: str | Path) -> Mapping[str, Any] | None:
    if isinstance(source, str):
        if zoo.find(source):
            return zoo.decoder_config(source)
        source = loader.download_config(source)
    path = source / "config.json" if source.is_dir() else source
    if path.is_file() and (path.suffix.lower() == ".json" or starts_like_json(path)):
        return config.read_values(path)
    return None


def _sidecar(source: str | Path) -> Mapping[str, Any] | None:
    """It describes its folder's config.json, and no other config that is kept there."""
    if isinstance(source, str):
        if not zoo.find(source):
            with suppress(InputError):  # most models have none
                source = loader.download_config(source, quantisation.SIDECAR)
        return config.read_values(source) if isinstance(source, Path) else None
    if source.name.lower() == "config.json":
        source = source.parent
    path = source / quantisation.SIDECAR
    return config.read_values(path) if source.is_dir() and path.exists() else None


def _name(source: str | Path) -> str:
    if isinstance(source, str):
        return source
    return source.name if source.is_dir() else config.model_name(source)
