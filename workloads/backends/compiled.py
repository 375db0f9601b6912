"""Mapped networks are remembered, since a plan or a sweep runs the same ones again and again."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from cyclebed.devices.spec import Spec

T = TypeVar("T")

_MOST = 64
# What a mapping cannot depend on, so that all sizes of an instance share it.
_OF_THE_HOST = (
    "price",
    "instance.",
    "cpu.cores",
    "memory.capacity",
    "servers.",
    "network.",
    "decoder.cache_write",
)

_made: OrderedDict[Hashable, tuple[Any, Spec]] = OrderedDict()


def remembered(model: object, options: object, spec: Spec, make: Callable[[Spec], T]) -> T:
    """What `make` gives for a copy of `spec`, or gave for the same model, options and figures."""
    figures = [(k, v.value) for k, v in spec.figures.items() if not k.startswith(_OF_THE_HOST)]
    key = repr((model, _stamp(model), options, spec.family, sorted(figures)))
    if key not in _made:
        own = spec.copy()
        _made[key] = make(own), own
        if len(_made) > _MOST:
            _made.popitem(last=False)
    _made.move_to_end(key)
    made: T = _made[key][0]
    spec.use(*_made[key][1].used)
    return made


def _stamp(model: object) -> object:
    """What changes when a model's file does."""
    if not isinstance(model, str):
        return None
    file = Path(model, "config.json") if Path(model).is_dir() else Path(model)
    return (file.stat().st_mtime_ns, file.stat().st_size) if file.is_file() else None
