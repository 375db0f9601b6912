"""Loading and tracing the user's Python. An error in it is reported with its line."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from cyclebed.devices.neuron.kernel.language import record
from cyclebed.devices.neuron.kernel.steps import Kernel
from cyclebed.devices.neuron.kernel.tiles import Line
from cyclebed.inputs.files import read_text
from cyclebed.sim.errors import InputError, suggest

Function = Callable[..., Any]

_ADDRESS = re.compile(r"(?P<file>.+\.py)(:(?P<name>[^:/\\]*))?")


def is_kernel(model: object) -> bool:
    """Whether it is a function, or is written as the address of one: lab.py:fn."""
    return callable(model) or (isinstance(model, str | Path) and bool(split(model)))


def split(address: str | Path) -> tuple[Path, str] | None:
    found = _ADDRESS.fullmatch(str(address))
    return (Path(found["file"]).expanduser(), found["name"] or "") if found else None


def address_of(function: Function) -> str:
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    file = function.__code__.co_filename if inspect.isfunction(function) else ""
    return f"{file}:{getattr(function, '__name__', type(function).__name__)}"


def load(path: Path, name: str) -> Function:
    """Run the file as a module that can import those beside it, and take one of its functions."""
    text, module = read_text(path), ModuleType(f"cyclebed_kernel_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up there
    sys.path.insert(0, home := str(path.absolute().parent))
    try:
        with users_code(str(path)):
            exec(compile(text, path, "exec"), vars(module))
    finally:
        sys.path.remove(home)
    functions: dict[str, Function] = {k: v for k, v in vars(module).items() if callable(v)}
    if name not in functions:
        why = f"has no function {name!r}" if name else f"needs a function, as in {path.name}:fn"
        public = [each for each in functions if not each.startswith("_")]
        raise InputError(f"{path} {why}.{suggest(name, public)}")
    return functions[name]


def trace(function: Function, sizes: Mapping[str, object]) -> Kernel:
    """Call a kernel once, with `sizes` as keyword arguments, and keep what it issues."""
    address = address_of(function)
    name = address.rpartition(":")[2]
    try:
        inspect.signature(function).bind(**sizes)
    except TypeError as error:
        raise InputError(
            f"Cannot call {name}{inspect.signature(function)}: {error}. A kernel declares its "
            "tensors with tile.input and tile.output. Its parameters are sizes, which have "
            "defaults or are given with --shape NAME=SIZE, or shapes={...}."
        ) from None
    with users_code(address):
        notes = record(partial(function, **sizes))
    return Kernel.of(name, notes.arrays, notes.steps)


@contextmanager
def users_code(where: str) -> Iterator[None]:
    """Turn an exception into an InputError with the last of the user's lines that it passed."""
    try:
        yield
    except SyntaxError as error:
        line = Line(error.filename or where, error.lineno or 1)
        raise line.error(f"{type(error).__name__}: {error.msg}") from error
    except (Exception, SystemExit) as error:
        message = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        passed = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in passed if _folder(frame) != Path(__file__).parent]
        # The first frame that is not ours is the user's. Libraries lie in other folders.
        theirs = [frame for frame in frames if _folder(frame) == _folder(frames[0])]
        if not theirs:
            raise InputError(f"{where}: {message}") from error
        raise Line(theirs[-1].filename, theirs[-1].lineno or 1).error(message) from error


def _folder(frame: traceback.FrameSummary) -> Path:
    return Path(frame.filename).absolute().parent
