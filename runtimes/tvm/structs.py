"""The types and constants of c_backend_api.h, and those of c_runtime_api.h that they need."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from cyclebed.sim.ref import Ref

kDLCPU = 1
kTempAllocaAlignment = 64


class TVMArgTypeCode(IntEnum):
    """Which member of a TVMValue holds an argument, and what it stands for."""

    kTVMArgInt = 0
    kDLUInt = 1
    kTVMArgFloat = 2
    kTVMOpaqueHandle = 3
    kTVMNullptr = 4
    kTVMDataType = 5
    kDLDevice = 6
    kTVMDLTensorHandle = 7
    kTVMObjectHandle = 8
    kTVMModuleHandle = 9
    kTVMPackedFuncHandle = 10
    kTVMStr = 11
    kTVMBytes = 12
    kTVMNDArrayHandle = 13
    kTVMObjectRValueRefArg = 14
    kTVMArgBool = 15
    kTVMExtBegin = 16


kTVMArgInt = kDLInt = TVMArgTypeCode.kTVMArgInt
kDLUInt = TVMArgTypeCode.kDLUInt
kTVMArgFloat = kDLFloat = TVMArgTypeCode.kTVMArgFloat
kTVMOpaqueHandle = TVMArgTypeCode.kTVMOpaqueHandle
kTVMNullptr = TVMArgTypeCode.kTVMNullptr
kTVMDataType = TVMArgTypeCode.kTVMDataType
kDLDevice = TVMArgTypeCode.kDLDevice
kTVMDLTensorHandle = TVMArgTypeCode.kTVMDLTensorHandle
kTVMObjectHandle = TVMArgTypeCode.kTVMObjectHandle
kTVMModuleHandle = TVMArgTypeCode.kTVMModuleHandle
kTVMPackedFuncHandle = TVMArgTypeCode.kTVMPackedFuncHandle
kTVMStr = TVMArgTypeCode.kTVMStr
kTVMBytes = TVMArgTypeCode.kTVMBytes
kTVMNDArrayHandle = TVMArgTypeCode.kTVMNDArrayHandle
kTVMObjectRValueRefArg = TVMArgTypeCode.kTVMObjectRValueRefArg
kTVMArgBool = TVMArgTypeCode.kTVMArgBool
kTVMExtBegin = TVMArgTypeCode.kTVMExtBegin


@dataclass(slots=True)
class DLDataType:
    code: int = 0
    bits: int = 0
    lanes: int = 0


@dataclass(slots=True)
class DLDevice:
    device_type: int = 0
    device_id: int = 0


@dataclass(slots=True)
class TVMValue:
    """A union in C. Read the member that its type code names."""

    v_int64: int = 0
    v_float64: float = 0.0
    v_handle: Any = None
    v_str: str = ""
    v_type: DLDataType = field(default_factory=DLDataType)
    v_device: DLDevice = field(default_factory=DLDevice)


@dataclass(slots=True)
class TVMParallelGroupEnv:
    """What all tasks of one launch share."""

    sync_handle: object = None
    num_task: int = 0


FTVMParallelLambda = Callable[[int, TVMParallelGroupEnv, Any], int | None]
"""(task_id, penv, cdata)"""

TVMBackendPackedCFunc = Callable[
    [list[TVMValue], list[int], int, TVMValue, Ref[int], Any], int | None
]
"""(args, type_codes, num_args, out_ret_value, out_ret_tcode, resource_handle)"""

TVMFunctionHandle = TVMBackendPackedCFunc
"""The handle of a packed function is the function itself."""
