"""The AWS Neuron Runtime (nrt.h) and its asynchronous API (nrt_async.h), under their C names.

Call these inside a `Testbed`. An out-pointer is a `Ref`, NULL is None, and a failure is the C
return code, with its reason logged in words. docs/nrt.md lists the differences from the real one.
"""

# ruff: noqa: F403

from typing import TYPE_CHECKING

from cyclebed.runtimes.nrt import collectives, handles
from cyclebed.runtimes.nrt.api_async import *
from cyclebed.runtimes.nrt.api_collectives import *
from cyclebed.runtimes.nrt.api_copies import *
from cyclebed.runtimes.nrt.api_models import *
from cyclebed.runtimes.nrt.api_process import *
from cyclebed.runtimes.nrt.api_process import nrt_get_status_as_str as nrt_get_status_as_str
from cyclebed.runtimes.nrt.api_tensors import *
from cyclebed.runtimes.nrt.constants import *
from cyclebed.runtimes.nrt.structs import *

nrt_cc_context_t = collectives.Context
nrt_model_t = handles.Model
nrt_tensor_t = handles.Tensor
nrt_tensor_set_t = handles.TensorSet

if not TYPE_CHECKING:  # a type checker cannot compute this, and goes by the imports
    __all__ = [name for name in dir() if name.lower().startswith("nrt")]
