"""The API's structs: first those in which a caller says what it wants, then those that XRM fills.

Those that hold CUs can all be given to any call that releases.
"""

# ruff: noqa: RUF009 (`array` makes a dataclass field)

from dataclasses import dataclass, field

from cyclebed.runtimes.arrays import WithArrays, array
from cyclebed.runtimes.xrm import constants as c

_NO_EXT_DATA = bytes(64)


@dataclass(slots=True)
class xrmCuProperty:
    kernelName: str = ""
    kernelAlias: str = ""
    devExcl: bool = False
    requestLoad: int = 0
    poolId: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmCuPropertyV2:
    kernelName: str = ""
    kernelAlias: str = ""
    devExcl: bool = False
    deviceInfo: int = 0
    memoryInfo: int = 0
    policyInfo: int = 0
    requestLoad: int = 0
    poolId: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmCuListProperty(WithArrays):
    cuProps: list[xrmCuProperty] = array(xrmCuProperty, c.XRM_MAX_LIST_CU_NUM)
    cuNum: int = 0
    sameDevice: bool = False
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmCuListPropertyV2(WithArrays):
    cuProps: list[xrmCuPropertyV2] = array(xrmCuPropertyV2, c.XRM_MAX_LIST_CU_NUM_V2)
    cuNum: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmDeviceIdListPropertyV2(WithArrays):
    deviceIds: list[int] = array(int, c.XRM_MAX_XILINX_DEVICES)
    deviceNum: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmCuPoolProperty:
    cuListProp: xrmCuListProperty = field(default_factory=xrmCuListProperty)
    cuListNum: int = 0
    xclbinUuid: bytes = bytes(16)
    xclbinNum: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmCuPoolPropertyV2:
    cuListProp: xrmCuListPropertyV2 = field(default_factory=xrmCuListPropertyV2)
    cuListNum: int = 0
    xclbinUuid: bytes = bytes(16)
    xclbinNum: int = 0
    deviceIdListProp: xrmDeviceIdListPropertyV2 = field(default_factory=xrmDeviceIdListPropertyV2)
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmUdfCuProperty:
    cuName: str = ""
    devExcl: bool = False
    requestLoad: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmUdfCuPropertyV2:
    cuName: str = ""
    devExcl: bool = False
    deviceInfo: int = 0
    memoryInfo: int = 0
    requestLoad: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmUdfCuListProperty(WithArrays):
    udfCuProps: list[xrmUdfCuProperty] = array(xrmUdfCuProperty, c.XRM_MAX_GROUP_CU_NUM)
    cuNum: int = 0
    sameDevice: bool = False
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmUdfCuListPropertyV2(WithArrays):
    udfCuProps: list[xrmUdfCuPropertyV2] = array(xrmUdfCuPropertyV2, c.XRM_MAX_GROUP_CU_NUM_V2)
    cuNum: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmUdfCuGroupProperty(WithArrays):
    optionUdfCuListProps: list[xrmUdfCuListProperty] = array(
        xrmUdfCuListProperty, c.XRM_MAX_UDF_CU_GROUP_OPTION_LIST_NUM
    )
    optionUdfCuListNum: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmUdfCuGroupPropertyV2(WithArrays):
    optionUdfCuListProps: list[xrmUdfCuListPropertyV2] = array(
        xrmUdfCuListPropertyV2, c.XRM_MAX_UDF_CU_GROUP_OPTION_LIST_NUM_V2
    )
    optionUdfCuListNum: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmCuGroupProperty:
    udfCuGroupName: str = ""
    poolId: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmCuGroupPropertyV2(xrmCuGroupProperty):
    """Laid out as in V1."""


@dataclass(slots=True)
class xrmAllocationQueryInfo:
    allocServiceId: int = 0
    kernelName: str = ""
    kernelAlias: str = ""
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmAllocationQueryInfoV2(xrmAllocationQueryInfo):
    """Laid out as in V1."""


@dataclass(slots=True)
class xrmReservationQueryInfoV2:
    poolId: int = 0
    kernelName: str = ""
    kernelAlias: str = ""
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmCuStat:
    isBusy: bool = False
    usedLoad: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmCuResource:
    xclbinFileName: str = ""
    kernelPluginFileName: str = ""
    kernelName: str = ""
    kernelAlias: str = ""
    instanceName: str = ""
    cuName: str = ""
    uuid: bytes = bytes(16)
    deviceId: int = 0
    cuId: int = 0
    channelId: int = 0
    cuType: int = c.XRM_CU_NULL
    baseAddr: int = 0
    membankId: int = 0
    membankType: int = 0
    membankSize: int = 0
    membankBaseAddr: int = 0
    allocServiceId: int = 0
    channelLoad: int = 0
    poolId: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass(slots=True)
class xrmCuResourceV2(xrmCuResource):
    """Laid out as in V1."""


@dataclass
class CuResources(WithArrays):
    """The layout of lists, groups and pools, which differ only in the length of the array."""

    cuResources: list[xrmCuResource]
    cuNum: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmCuListResource(CuResources):
    cuResources: list[xrmCuResource] = array(xrmCuResource, c.XRM_MAX_LIST_CU_NUM)


@dataclass
class xrmCuListResourceV2(CuResources):
    cuResources: list[xrmCuResource] = array(xrmCuResourceV2, c.XRM_MAX_LIST_CU_NUM_V2)


@dataclass
class xrmCuGroupResource(CuResources):
    cuResources: list[xrmCuResource] = array(xrmCuResource, c.XRM_MAX_GROUP_CU_NUM)


@dataclass
class xrmCuGroupResourceV2(CuResources):
    cuResources: list[xrmCuResource] = array(xrmCuResourceV2, c.XRM_MAX_GROUP_CU_NUM_V2)


@dataclass
class xrmCuPoolResource(CuResources):
    cuResources: list[xrmCuResource] = array(xrmCuResource, c.XRM_MAX_POOL_CU_NUM)


@dataclass
class xrmCuPoolResourceV2(CuResources):
    cuResources: list[xrmCuResource] = array(xrmCuResourceV2, c.XRM_MAX_POOL_CU_NUM_V2)


@dataclass(slots=True)
class xrmCuResInforV2:
    deviceId: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmCuListResInforV2(WithArrays):
    cuResInfor: list[xrmCuResInforV2] = array(xrmCuResInforV2, c.XRM_MAX_LIST_CU_NUM_V2)
    cuNum: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmDeviceListResInforV2(WithArrays):
    deviceResInfor: list[xrmCuResInforV2] = array(xrmCuResInforV2, c.XRM_MAX_XILINX_DEVICES)
    deviceNum: int = 0
    extData: bytes = _NO_EXT_DATA


@dataclass
class xrmCuPoolResInforV2(WithArrays):
    cuListResInfor: list[xrmCuListResInforV2] = array(
        xrmCuListResInforV2, c.XRM_MAX_POOL_CU_LIST_NUM_V2
    )
    cuListNum: int = 0
    xclbinResInfor: list[xrmCuResInforV2] = array(xrmCuResInforV2, c.XRM_MAX_XILINX_DEVICES)
    xclbinNum: int = 0
    deviceListResInfor: xrmDeviceListResInforV2 = field(default_factory=xrmDeviceListResInforV2)
    extData: bytes = _NO_EXT_DATA
