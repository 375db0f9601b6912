"""Checked access to the keys of a Hugging Face config.json."""

import difflib
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from cyclebed.inputs.files import read_json
from cyclebed.inputs.spelling import fold, respelt, spelt
from cyclebed.sim.errors import InputError, suggest

# What other kinds of model call the same thing. transformers ignores a key of the wrong kind and
# takes its default, which here would time another model than the user meant.
_SYNONYMS = (
    {"hidden_size", "dim", "n_embd", "d_model", "embed_dim"},
    {"num_hidden_layers", "n_layers", "n_layer", "num_layers", "layers"},
    {"num_attention_heads", "n_heads", "n_head", "num_heads", "heads"},
    {"intermediate_size", "hidden_dim", "n_inner", "d_ff", "ffn_dim"},
    {"hidden_act", "activation", "activation_function"},
    {"max_position_embeddings", "n_positions"},
)
_MAIN_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
# In other tables, such as label2id, keys are names.
_TABLES = ("text_config", "vision_config", "quantization_config", "quantization", "producer")
_NEAR_MISS = 0.85  # a slip of a letter or two, but not type_vocab_size for vocab_size

MAX_LAYERS = 1024  # far beyond any real model, so that only a typing mistake is refused


def read_values(path: Path) -> dict[str, Any]:
    """A config.json, with its keys and its model_type as transformers spells them."""
    problems: list[str] = []
    values = _respelt(read_json(path), problems)
    if problems:
        raise InputError("\n".join(f"{path}: {each}" for each in problems))
    return values


def _respelt(values: Mapping[str, Any], problems: list[str], at: str = "") -> dict[str, Any]:
    table = respelt(values.items(), fold, problems, at)
    for key, value in table.items():
        if isinstance(value, dict) and key in _TABLES:
            table[key] = _respelt(value, problems, f"{at}{key}.")
    if isinstance(table.get("model_type"), str):
        table["model_type"] = table["model_type"].strip().lower()
    return table


class Config:
    """A config.json with its model type's defaults. Values are asked for by BERT's key names.

    Errors name the file, and the key as the file has it.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        where: str,
        defaults: Mapping[str, Any],
        spellings: Mapping[str, tuple[str, ...]],
    ) -> None:
        """`spellings` has the keys under which this kind of model keeps a value, usual first."""
        self.where = where
        self._values = values
        self._defaults = defaults
        self._spellings = spellings

    def __contains__(self, name: str) -> bool:
        return self._values.get(self._key(name)) is not None

    def applies(self, name: str) -> bool:
        """Whether this model type reads the key. In a file of another type it does nothing."""
        return name in self._defaults

    def get(self, name: str) -> Any:
        """The value, unchecked. If it is absent, and not merely misspelled, the default."""
        key = self._key(name)
        if key in self._values:
            return self._values[key]
        self._refuse_near_miss(key)
        return self._defaults.get(name)

    def size(self, name: str, *, least: int = 1, most: int, unset: int | None = None) -> int:
        """A whole number. `unset` stands in where transformers' own default is null."""
        value = self.get(name)
        if value is None and unset is not None and self._defaults.get(name) is None:
            return unset
        if not _whole(value, least, most):
            raise self.error(name, f"it must be a whole number from {least} to {most:,}.")
        return int(value)

    def sides(self, name: str, *, most: int) -> tuple[int, int]:
        """A height and a width, which the file may give as one number."""
        value = self.get(name)
        pair = value if isinstance(value, list | tuple) else (value, value)
        if len(pair) != 2 or not all(_whole(side, 1, most) for side in pair):
            raise self.error(name, f"it must be one or two whole numbers from 1 to {most:,}.")
        return int(pair[0]), int(pair[1])

    def flag(self, name: str) -> bool:
        value = self.get(name)
        if not isinstance(value, bool):
            raise self.error(name, "it must be true or false, without quotes.")
        return value

    def choice(self, name: str, known: Collection[str]) -> str:
        value = spelt(self.get(name), known)
        if not isinstance(value, str) or value not in known:
            hint = suggest(str(value), known, list_up_to=len(known))
            raise self.error(name, f"that is not supported.{hint}")
        return value

    def default_warnings(self) -> Iterator[str]:
        """A warning if a main size is missing, which suggests that the file is hand-written."""
        if absent := [name for name in _MAIN_SIZES if name not in self and self._defaults[name]]:
            listed = ", ".join(map(self.quote, absent))
            yield f"The config leaves sizes to their defaults: {listed}."

    def quote(self, name: str) -> str:
        """`key = value`, for a message."""
        key = self._key(name)
        text = json.dumps(self._values.get(key, self._defaults.get(name)), default=repr)
        return f"{key} = {text if len(text) <= 60 else text[:57] + '...'}"

    def error(self, name: str, objection: str) -> InputError:
        origin = "" if self._key(name) in self._values else " by default"
        return InputError(f"{self.where}: {self.quote(name)}{origin}, but {objection}")

    def _key(self, name: str) -> str:
        spellings = self._spellings.get(name, (name,))
        first, *others = [key for key in spellings if key in self._values] or spellings[:1]
        for other in others:
            if self._values[other] != self._values[first]:
                raise InputError(
                    f"{self.where}: {first} = {self._values[first]!r} and "
                    f"{other} = {self._values[other]!r} set the same thing. Remove one."
                )
        return first

    def _refuse_near_miss(self, key: str) -> None:
        known = {k for name in self._defaults for k in self._spellings.get(name, (name,))}
        strays = {str(k).casefold(): k for k in self._values if k not in known}
        misses = [other for group in _SYNONYMS if key in group for other in group & strays.keys()]
        misses += difflib.get_close_matches(key, strays, cutoff=_NEAR_MISS)
        if misses:
            stray = strays[min(misses)]
            raise InputError(
                f"{self.where}: {stray!r} is not a key of this kind of model, so its value "
                f"{self._values[stray]!r:.60} would be ignored. Did you mean {key!r}?"
            )


def _whole(value: object, least: int, most: int) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return least <= value <= most and value == int(value)
