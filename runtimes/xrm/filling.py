"""From the daemon's books to the caller's structs."""

from collections.abc import Sequence

from cyclebed.devices.fpga.xclbin import Bank
from cyclebed.runtimes.arrays import c_length
from cyclebed.runtimes.xrm import structs as s
from cyclebed.runtimes.xrm.constants import XRM_LOAD_GRANULARIY_1000000_SHIFT, Status, xrmCuType
from cyclebed.runtimes.xrm.pools import Pool
from cyclebed.runtimes.xrm.records import Channel, Cu
from cyclebed.runtimes.xrm.status import SUCCESS, failed

_NO_BANK = Bank("", type=0, size_kb=0)
_CU_TYPES: dict[int, xrmCuType] = {kind.value: kind for kind in xrmCuType}


def one(out: s.xrmCuResource, channel: Channel) -> Status:
    _describe(out, channel.cu)
    out.channelId, out.allocServiceId = channel.id, channel.service_id
    out.channelLoad = channel.want.request_load or fine_load(channel.want.load)
    out.poolId = channel.want.pool_id
    return SUCCESS


def several(out: s.CuResources, channels: Sequence[Channel]) -> Status:
    for each, channel in zip(_resize(out, len(channels)), channels, strict=True):
        one(each, channel)
    return SUCCESS


def slices(out: s.CuResources, cus: Sequence[Cu], pool_id: int) -> Status:
    for each, cu in zip(_resize(out, len(cus)), cus, strict=True):
        _describe(each, cu)
        each.channelId = each.allocServiceId = each.channelLoad = 0
        each.poolId = pool_id
    return SUCCESS


def pool_devices(out: s.xrmCuPoolResInforV2, pool: Pool, device_ids: Sequence[int]) -> None:
    def infos(ids: Sequence[int]) -> list[s.xrmCuResInforV2]:
        return [s.xrmCuResInforV2(each) for each in ids]

    out.cuListResInfor = [s.xrmCuListResInforV2(infos(ids), len(ids)) for ids in pool.list_devices]
    out.cuListNum = len(pool.list_devices)
    out.xclbinResInfor, out.xclbinNum = infos(pool.xclbin_devices), len(pool.xclbin_devices)
    out.deviceListResInfor = s.xrmDeviceListResInforV2(infos(device_ids), len(device_ids))


def fine_load(millionths: int) -> int:
    return millionths << XRM_LOAD_GRANULARIY_1000000_SHIFT


def _resize(out: s.CuResources, count: int) -> list[s.xrmCuResource]:
    if count > (most := c_length(out.cuResources)):
        raise failed(f"The answer has {count} CUs, and an {type(out).__name__} holds {most}.")
    out.cuNum = count
    del out.cuResources[count:]
    return out.cuResources[:count]


def _describe(out: s.xrmCuResource, cu: Cu) -> None:
    info, image = cu.info, cu.image
    out.xclbinFileName, out.uuid = cu.device.file, image.uuid
    out.kernelPluginFileName, out.kernelName, out.kernelAlias = info.plugin, info.kernel, info.alias
    out.instanceName, out.cuName = info.instance, info.name
    out.deviceId, out.cuId = cu.device.id, cu.id
    out.cuType, out.baseAddr = _CU_TYPES[info.type], info.base_address
    bank = _NO_BANK if cu.bank is None else image.banks[cu.bank]
    out.membankId, out.membankType = cu.bank or 0, bank.type
    out.membankSize, out.membankBaseAddr = bank.size_kb, bank.base_address
