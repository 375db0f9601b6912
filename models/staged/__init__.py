"""Models of several stages, which the host calls in turn: some once, and some in a loop."""

from pathlib import Path

from cyclebed.models import loader
from cyclebed.models.staged import diffusion, seq2seq
from cyclebed.models.staged.stage import Settings, Stage, Staged

__all__ = ["Settings", "Stage", "Staged", "family_of", "lengths_taken", "load"]


def family_of(model: object) -> str | None:
    """`encdec` or `diffusion`, if the model's config is of one that runs in stages."""
    values = loader.config_named(model)
    if values and seq2seq.generates(values):
        return "encdec"
    return "diffusion" if values and "_class_name" in values else None


def load(model: str, settings: Settings) -> Staged:
    source = loader.locate(model, Path())
    read = seq2seq.read if family_of(model) == "encdec" else diffusion.read
    return read(source, loader.config_of(source) or {}, settings)


def lengths_taken(model: str) -> tuple[str, ...]:
    """The columns of a trace that may give the length of its input. Sound has none."""
    hears = "num_mel_bins" in (loader.config_named(model) or {})
    return () if hears else ("seq_len", "input_tokens")
