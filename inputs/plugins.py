"""Registries of what cyclebed can be extended with, and the packages that extend them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any, TypeVar

from cyclebed.sim.recorder import logger

T = TypeVar("T")

GROUP = "cyclebed.plugins"


@cache
def installed() -> list[ModuleType]:
    """The modules that installed packages name in the entry-point group."""
    modules = []
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            modules.append(entry.load())
        except Exception as error:  # one broken package must not stop every command
            logger.warning(f"The plugin {entry.name} ({entry.value}) is left out: {error!r}")
    return modules


class Registry(Mapping[str, T]):
    """The built-in entries, and those of each plugin's dict that has this `name`.

    Plugins import cyclebed, so a registry must not be read while cyclebed is being imported.
    """

    def __init__(
        self, name: str, built_in: Mapping[str, T], is_sound: Callable[[str, Any], bool]
    ) -> None:
        self._name, self._built_in, self._is_sound = name, built_in, is_sound

    def __getitem__(self, key: str) -> T:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @cached_property
    def _entries(self) -> dict[str, T]:
        entries = dict(self._built_in)
        for module in installed():
            where, added = f"{module.__name__}.{self._name}", getattr(module, self._name, {})
            if not isinstance(added, Mapping):
                logger.warning(f"{where} is left out: it must be a dict.")
                continue
            for key, entry in added.items():
                if not self._is_sound(key, entry):
                    logger.warning(f"{where} has {key!r}, which is left out: it is malformed.")
                elif entries.setdefault(key, entry) is not entry:
                    logger.warning(f"{where} has {key!r}, which is left out: that name is taken.")
        return entries
