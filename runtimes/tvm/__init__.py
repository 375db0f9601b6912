"""TVM's backend API (c_backend_api.h) under its C names, on the host cores of any machine.

Call these inside a `Testbed`. A failure is -1, or None in place of a pointer, and TVMGetLastError
gives its reason. docs/tvm.md lists the differences from the real one.
"""

# ruff: noqa: F403

from typing import TYPE_CHECKING

from cyclebed.runtimes.tvm.api_functions import *
from cyclebed.runtimes.tvm.api_parallel import *
from cyclebed.runtimes.tvm.api_process import *
from cyclebed.runtimes.tvm.api_workspace import *
from cyclebed.runtimes.tvm.compiled import CompiledKernel as CompiledKernel
from cyclebed.runtimes.tvm.modules import Module as Module
from cyclebed.runtimes.tvm.modules import system_lib as system_lib
from cyclebed.runtimes.tvm.structs import *

if not TYPE_CHECKING:  # a type checker cannot compute this, and goes by the imports
    __all__ = [name for name in dir() if name.startswith(("TVM", "FTVM", "DL", "k"))]
    __all__ += ["CompiledKernel", "Module", "system_lib"]
