"""What a row's model stands for: a file, a built-in network, a kernel, or just its counts."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from cyclebed import published
from cyclebed.devices.neuron.kernel.source import split
from cyclebed.inputs.files import read_json, read_toml
from cyclebed.models import loader, zoo
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError

_CONFIGS = published.FOLDER / "configs"
_SAME_MACS = 0.25  # how far a variant may be from the built-in network that stands for it


@cache
def _names() -> dict[str, Any]:
    return read_toml(published.FOLDER / "models.toml")


def short(model: str) -> str:
    """A name without its owner or folder."""
    return model.replace("\\", "/").rstrip("/").rpartition("/")[2].casefold()


def architecture(model: str) -> str:
    return _first_match("architectures", [short(model)]) or short(model)


def mark(note: str) -> str | None:
    """Why a row with that note is not scored, if it is not."""
    for word, reason in _names()["marks"].items():
        if re.search(rf"(?:^|[;,.])\s*{word}\b", note, re.IGNORECASE):
            return f"marked {word}: {reason}"
    return None


def not_modelled(family: str, model: str, config: Path | None) -> str | None:
    """The family's name, if it is one of those that cannot be simulated."""
    kind = str(read_json(config).get("model_type", "")) if config else ""
    return _first_match("not_modelled", [family, kind or short(model)])


def find_config(config: str, folder: Path) -> Path | None:
    """Beside the measurements, in configs/ there, or among those that come with the package."""
    paths = (place / Path(config).expanduser() for place in (folder, folder / "configs", _CONFIGS))
    found = next((path for path in paths if path.exists()), None)
    return found / "config.json" if found and found.is_dir() else found


def find_kernel(model: str, folder: Path) -> str | None:
    """Its address, if it is a kernel. A file that is not beside the rows may be a bundled one."""
    if not (found := split(_names()["aliases"].get(short(model), model))):
        return None
    path, function = found
    return f"{folder / path if (folder / path).exists() else path}:{function}"


def find_model(model: str, folder: Path) -> str:
    """A built-in name, a file, a config that comes with the package, or a name on the Hub."""
    name = short(model)
    if not (folder / model).exists():
        if known := zoo.find(_names()["aliases"].get(name, name)):
            return known
        if config := find_config(f"{name}.json", folder):
            return str(config)
    return str(loader.locate(model, folder))


def find_variant(model: str, macs: int, image: tuple[int, ...] | None) -> str | None:
    """The built-in network whose name the model's starts with, if it does about as much work."""
    words = re.split("[-_ ]", short(model))
    for count in range(len(words), 0, -1):
        if name := zoo.find("".join(words[:count])):
            shapes = {"input": (1, 3, *image[:2])} if image else {}
            try:
                graph = zoo.build(name, Sizes(shapes=shapes))
            except InputError:  # it cannot take such an image, so it is another network
                return None
            return name if abs(macs / graph.macs - 1) <= _SAME_MACS else None
    return None


def _first_match(table: str, texts: Iterable[str]) -> str | None:
    patterns: Mapping[str, list[str]] = _names()[table]
    for text in texts:
        for name, globs in patterns.items():
            if any(fnmatchcase(text, glob) for glob in globs):
                return name
    return None
