"""The bundled example scenarios, and programs in C."""

import re
from pathlib import Path

from cyclebed.inputs.files import read_text
from cyclebed.sim.errors import InputError, suggest

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


def programs() -> dict[str, str]:
    """By its file's name, what the first line of each says."""
    files = sorted(_FOLDER.glob("*.c"))
    return {file.name: read_text(file).partition("\n")[0].removeprefix("/* ") for file in files}


def path(name: str) -> Path:
    if name in programs():
        return _FOLDER / name
    if name not in names():
        raise InputError(f"There is no example {name!r}.{suggest(name, [*names(), *programs()])}")
    return _FOLDER / f"{name}.toml"


def files(name: str) -> list[Path]:
    """The scenario, and the scripts and xclbins that it names."""
    text = read_text(path(name))
    named = re.findall(r'"([\w.]+)[":]', text)
    return [path(name), *sorted(file for file in _FOLDER.iterdir() if file.name in named)]
