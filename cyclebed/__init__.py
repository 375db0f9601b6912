"""cyclebed: a simulated accelerator testbed.

`size` says what to buy for a model and a load.
`run` simulates a scenario, and `profile` one call of a model. `plan`, `sweep` and `compare` study
many runs, and `validate` and `calibrate` set the model beside measurements. In a `Testbed`, host
code calls the vendors' APIs in `cyclebed.runtimes`, on models from `compile`. `tile` is for
writing kernels.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Deadlock",
    "InputError",
    "Profile",
    "Ref",
    "Result",
    "Study",
    "Testbed",
    "calibrate",
    "compare",
    "compile",
    "export",
    "plan",
    "profile",
    "run",
    "size",
    "sweep",
    "tile",
    "validate",
]

# A name is imported when it is first used, so that `cyclebed --help` loads no simulator.
_MODULES = {
    "Deadlock": "sim.errors",
    "InputError": "sim.errors",
    "Profile": "reports.profile",
    "Ref": "sim.ref",
    "Result": "reports.result",
    "Study": "reports.study",
    "Testbed": "testbed",
    "calibrate": "studies.calibrate",
    "compare": "studies.compare",
    "compile": "compiler",
    "export": "compiler",
    "plan": "studies.plan",
    "profile": "studies.profile",
    "run": "studies.run",
    "size": "studies.size",
    "sweep": "studies.sweep",
    "validate": "studies.validate",
}

if TYPE_CHECKING:
    from cyclebed import tile
    from cyclebed.compiler import compile, export
    from cyclebed.reports.profile import Profile
    from cyclebed.reports.result import Result
    from cyclebed.reports.study import Study
    from cyclebed.sim.errors import Deadlock, InputError
    from cyclebed.sim.ref import Ref
    from cyclebed.studies.calibrate import calibrate
    from cyclebed.studies.compare import compare
    from cyclebed.studies.plan import plan
    from cyclebed.studies.profile import profile
    from cyclebed.studies.run import run
    from cyclebed.studies.size import size
    from cyclebed.studies.sweep import sweep
    from cyclebed.studies.validate import validate
    from cyclebed.testbed import Testbed
else:

    def __getattr__(name: str) -> object:
        if name == "tile":
            return import_module("cyclebed.tile")
        if name not in _MODULES:
            raise AttributeError(f"module 'cyclebed' has no attribute {name!r}")
        return getattr(import_module(f"cyclebed.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
