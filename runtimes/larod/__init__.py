"""Axis larod under its C names: versions 3, 2 and 1 at once.

Call these inside a `Testbed` of a camera. A failure is C's value for it, and fills the trailing
`error`, which may be left out. docs/larod.md lists the differences from the real one.
"""

# ruff: noqa: F403

from typing import TYPE_CHECKING

from cyclebed.runtimes.larod.api_attributes import *
from cyclebed.runtimes.larod.api_jobs import *
from cyclebed.runtimes.larod.api_jobs import larodInferenceRequest as larodInferenceRequest
from cyclebed.runtimes.larod.api_jobs import larodRunInferenceCallback as larodRunInferenceCallback
from cyclebed.runtimes.larod.api_jobs import larodRunJobCallback as larodRunJobCallback
from cyclebed.runtimes.larod.api_loads import *
from cyclebed.runtimes.larod.api_loads import larodLoadModelCallback as larodLoadModelCallback
from cyclebed.runtimes.larod.api_maps import *
from cyclebed.runtimes.larod.api_models import *
from cyclebed.runtimes.larod.api_sessions import *
from cyclebed.runtimes.larod.api_tensors import *
from cyclebed.runtimes.larod.connection import larodConnection as larodConnection
from cyclebed.runtimes.larod.constants import *
from cyclebed.runtimes.larod.errors import larodError as larodError
from cyclebed.runtimes.larod.handles import larodDevice as larodDevice
from cyclebed.runtimes.larod.handles import larodJobRequest as larodJobRequest
from cyclebed.runtimes.larod.handles import larodMap as larodMap
from cyclebed.runtimes.larod.handles import larodModel as larodModel
from cyclebed.runtimes.larod.handles import larodTensor as larodTensor
from cyclebed.runtimes.larod.handles import larodTensorDims as larodTensorDims
from cyclebed.runtimes.larod.handles import larodTensorPitches as larodTensorPitches

if not TYPE_CHECKING:  # a type checker cannot compute this, and goes by the imports
    __all__ = [name for name in dir() if name.lower().startswith("larod")]
