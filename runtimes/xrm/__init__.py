"""The Xilinx Resource Manager (xrm.h and xrm_experimental.h), under its C names.

Call these inside a `Testbed`. An out-struct is passed in and filled, NULL is None, and a failure is
the C return code, with its reason logged in words. docs/xrm.md lists the differences from xrmd.
"""

# ruff: noqa: F403

from typing import TYPE_CHECKING

from cyclebed.runtimes.xrm import records
from cyclebed.runtimes.xrm.api_channels import *
from cyclebed.runtimes.xrm.api_daemon import *
from cyclebed.runtimes.xrm.api_groups import *
from cyclebed.runtimes.xrm.api_pools import *
from cyclebed.runtimes.xrm.api_queries import *
from cyclebed.runtimes.xrm.constants import *
from cyclebed.runtimes.xrm.plugins import xrmApiVersionType as xrmApiVersionType
from cyclebed.runtimes.xrm.plugins import xrmPluginData as xrmPluginData
from cyclebed.runtimes.xrm.plugins import xrmPluginFuncParam as xrmPluginFuncParam
from cyclebed.runtimes.xrm.plugins import xrmPluginFuncType as xrmPluginFuncType
from cyclebed.runtimes.xrm.plugins import xrmPluginVersionType as xrmPluginVersionType
from cyclebed.runtimes.xrm.structs import *

xrmContext = records.Client

if not TYPE_CHECKING:  # a type checker cannot compute this, and goes by the imports
    __all__ = [name for name in dir() if name.lower().startswith("xrm")]
