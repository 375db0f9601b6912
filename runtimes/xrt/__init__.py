"""The native C calls of XRT that a host program needs to use a compute unit, under their C names.

Call these inside a `Testbed`. A failure is None in place of a handle, or else a negative errno,
with its reason logged in words. docs/xrt.md lists the differences from the real one.
"""

# ruff: noqa: F403

from typing import TYPE_CHECKING

from cyclebed.runtimes.xrt.api_buffers import *
from cyclebed.runtimes.xrt.api_devices import *
from cyclebed.runtimes.xrt.api_kernels import *
from cyclebed.runtimes.xrt.constants import *

if not TYPE_CHECKING:  # a type checker cannot compute this, and goes by the imports
    __all__ = [name for name in dir() if name.lower().startswith(("xrt", "ert_", "xcl"))]
