"""cyclebed: a simulated accelerator testbed.

`run` simulates a scenario, and `profile` one call of a model. In a `Testbed`, host code calls the
vendors' APIs in `cyclebed.runtimes`, on models from `compile`. `tile` is for writing kernels.
"""

from cyclebed import tile
from cyclebed.compiler import compile
from cyclebed.reports.profile import Profile
from cyclebed.reports.result import Result
from cyclebed.sim.errors import Deadlock, InputError
from cyclebed.sim.ref import Ref
from cyclebed.studies.profile import profile
from cyclebed.studies.run import run
from cyclebed.testbed import Testbed

__all__ = [
    "Deadlock",
    "InputError",
    "Profile",
    "Ref",
    "Result",
    "Testbed",
    "compile",
    "profile",
    "run",
    "tile",
]
