"""The bundled example scenarios."""

import re
from pathlib import Path

from cyclebed.inputs.files import read_text
from cyclebed.sim.errors import InputError, suggest

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


def path(name: str) -> Path:
    if name not in names():
        raise InputError(f"There is no example {name!r}.{suggest(name, names())}")
    return _FOLDER / f"{name}.toml"


def files(name: str) -> list[Path]:
    """The scenario, and the scripts and xclbins that it names."""
    text = read_text(path(name))
    named = re.findall(r'"([\w.]+)[":]', text)
    return [path(name), *sorted(file for file in _FOLDER.iterdir() if file.name in named)]
