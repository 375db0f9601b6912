"""Plugins: functions from text to text that run in the daemon. Here they are Python callables."""

# ruff: noqa: RUF009 (`array` makes a dataclass field)

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any

from cyclebed.devices import catalog
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.devices.machine import Machine
from cyclebed.devices.spec import Spec
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.arrays import WithArrays, array
from cyclebed.runtimes.xrm import constants as c
from cyclebed.runtimes.xrm import u30
from cyclebed.runtimes.xrm.status import invalid
from cyclebed.sim.errors import InputError, suggest

_SLOTS = c.XRM_MAX_PLUGIN_FUNC_ID + 1
_MOST_CHARACTERS = c.XRM_MAX_PLUGIN_FUNC_PARAM_LEN - 1  # C ends the text with a zero


@dataclass(slots=True)
class xrmPluginFuncParam:
    input: str = ""
    output: str = ""


xrmPluginVersionType = Callable[[], int]
xrmApiVersionType = Callable[[], int]
xrmPluginFuncType = Callable[[xrmPluginFuncParam], int]


@dataclass
class xrmPluginData(WithArrays):
    pluginVersion: xrmPluginVersionType | None = None
    apiVersion: xrmApiVersionType | None = None
    pluginFunc: list[xrmPluginFuncType | None] = array(lambda: None, _SLOTS)
    extData: list[int] = array(int, 4)


class Plugins:
    """Those of one machine. Get it with `machine.state(Plugins)`."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._functions: dict[str, list[xrmPluginFuncType | None]] = {
            name: [partial(self._calculate, function)] for name, function in u30.PLUGINS.items()
        }

    def add(self, name: str, functions: list[xrmPluginFuncType | None]) -> None:
        if name in self._functions:
            raise InputError(f"An XRM plugin named {name!r} is loaded already.")
        if len(self._functions) == c.XRM_MAX_PLUGIN_NUM:
            raise InputError(
                f"XRM holds at most {c.XRM_MAX_PLUGIN_NUM} plugins, the built-in ones included."
            )
        self._functions[name] = functions

    def run(self, name: str, function_id: int, param: xrmPluginFuncParam) -> int:
        if name not in self._functions:
            raise invalid(f"There is no plugin {name!r}.{suggest(name, self._functions)}")
        function = dict(enumerate(self._functions[name])).get(function_id)
        if function is None:
            raise invalid(f"The plugin {name!r} has no function {function_id}.")
        if len(param.input) > _MOST_CHARACTERS:
            raise invalid(f"param.input has over {_MOST_CHARACTERS} characters.")
        copy = xrmPluginFuncParam(param.input)
        result = function(copy)
        if not isinstance(result, int):
            raise TypeError(f"Function {function_id} of {name} must return an int, not {result!r}.")
        if result != c.XRM_SUCCESS:
            raise Refusal(_status(result), f"Function {function_id} of {name} returned {result}.")
        param.output = copy.output[:_MOST_CHARACTERS]
        return c.XRM_SUCCESS

    def _calculate(self, function: str, param: xrmPluginFuncParam) -> int:
        param.output = u30.calculate(self._machine.state(_video_spec), function, param.input)
        return c.XRM_SUCCESS


def load_plugin(machine: Machine, name: str, plugin: Any) -> None:
    """`plugin` is an xrmPluginData, a list of its functions, or its only function."""
    if not isinstance(machine, FpgaMachine):
        raise InputError(f"{machine.spec.name} has no FPGA, and so no XRM to load a plugin into.")
    if not isinstance(name, str) or not 0 < len(name) < c.XRM_MAX_PLUGIN_NAME:
        raise InputError(f"{name!r} is not a name of 1 to {c.XRM_MAX_PLUGIN_NAME - 1} characters.")
    if isinstance(plugin, xrmPluginData):
        if not callable(plugin.apiVersion) or plugin.apiVersion() != c.XRM_API_VERSION_1:
            raise InputError(f"The plugin {name!r} needs an apiVersion function that returns 1.")
        plugin = plugin.pluginFunc
    functions = list(plugin) if isinstance(plugin, list | tuple) else [plugin]
    filled = [function for function in functions if function is not None]
    if len(functions) > _SLOTS or not filled or not all(map(callable, filled)):
        raise InputError(
            f"The plugin {name!r} must be a function, or a list or xrmPluginData of 1 to {_SLOTS}."
        )
    machine.state(Plugins).add(name, functions)


def _status(result: int) -> IntEnum:
    """A plugin is free to return codes of its own."""

    class PluginStatus(IntEnum):
        PLUGIN_ERROR = result

    return PluginStatus.PLUGIN_ERROR


def _video_spec(machine: Machine) -> Spec:
    return machine.spec if "video.pixel_rate" in machine.spec.figures else catalog.load("alveo-u30")
