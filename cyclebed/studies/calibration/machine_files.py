"""The machine files that a calibration gives."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cyclebed.devices import catalog
from cyclebed.sim.errors import InputError


def text(machine: str, origin: str, errors: str, figures: Iterable[Mapping[str, Any]]) -> str:
    """One that extends `machine` with the figures that were fitted to the file named `origin`."""
    is_file = catalog.is_file(machine)
    base = Path(machine).expanduser().absolute().as_posix() if is_file else machine
    header = {"extends": base, "description": f"{Path(base).name}, fitted to {origin}"}
    fitted = {
        x["key"]: {
            "value": x["after"],
            "origin": "fitted",
            "source": f"{origin}; it was {x['before']}",
        }
        for x in figures
    }
    return f"# {errors}\n{catalog.as_toml(header, fitted)}"


def check_free(path: Path) -> None:
    """Even one that we wrote may have been edited since."""
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists, and will not be replaced. Move it, or change --out.")


def write(path: Path, content: str) -> None:
    check_free(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
