"""The figures of work that spans cores. _multicore.toml says what each means."""

from cyclebed.devices.figures import Reader

FIGURES: dict[str, Reader] = {}
