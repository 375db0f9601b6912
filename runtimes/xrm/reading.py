"""From the caller's structs to wants, with the checks that the library makes before it asks."""

from dataclasses import replace
from functools import lru_cache

from cyclebed.runtimes.xrm import constants as c
from cyclebed.runtimes.xrm import structs as s
from cyclebed.runtimes.xrm.groups import Options
from cyclebed.runtimes.xrm.status import counted, given, invalid, named, within
from cyclebed.runtimes.xrm.wants import FULL_LOAD, Policy, PoolWant, Want
from cyclebed.sim.units import SECOND

CuProperty = s.xrmCuProperty | s.xrmCuPropertyV2
ListProperty = s.xrmCuListProperty | s.xrmCuListPropertyV2
PoolProperty = s.xrmCuPoolProperty | s.xrmCuPoolPropertyV2
GroupDeclaration = s.xrmUdfCuGroupProperty | s.xrmUdfCuGroupPropertyV2

_PERCENT = FULL_LOAD // c.XRM_MAX_CU_LOAD_GRANULARITY_100
_US_PER_SECOND = 1_000_000


def load(written: int, name: str) -> int:
    """In millionths, from either granularity."""
    _check_whole(**{name: written})
    percent = written >> c.XRM_LOAD_GRANULARIY_100_SHIFT & c.XRM_LOAD_GRANULARIY_100_MASK
    fine = written >> c.XRM_LOAD_GRANULARIY_1000000_SHIFT & c.XRM_LOAD_GRANULARIY_1000000_MASK
    amount = percent * _PERCENT or fine
    if (percent and fine) or not 0 < amount <= FULL_LOAD:
        raise invalid(
            f"{name} is {written}, but must be a percentage from 1 to 100, or from 1 to "
            "1,000,000 millionths shifted left by 8."
        )
    return amount


def interval_ps(interval_us: int) -> int:
    """The pause between the attempts of a blocking call, which is at most a second."""
    return within(interval_us, 0, _US_PER_SECOND, "interval") * SECOND // _US_PER_SECOND


def one(prop: CuProperty | None, device_id: int | None = None) -> Want:
    p = given(prop, "cuProp")
    if not (p.kernelName or p.kernelAlias):
        raise invalid("kernelName and kernelAlias are both empty.")
    infos = (p.deviceInfo, p.memoryInfo, p.policyInfo) if isinstance(p, s.xrmCuPropertyV2) else ()
    want = _want(p.kernelName, p.kernelAlias, "", p.devExcl, p.requestLoad, p.poolId, *infos)
    return want if device_id is None else replace(want, device=device_id)


def several(prop: ListProperty | None) -> list[Want]:
    prop = given(prop, "cuListProp")
    if isinstance(prop, s.xrmCuListPropertyV2):
        return [one(each) for each in counted(prop.cuProps, prop.cuNum, "cuNum")]
    wants = [one(each) for each in counted(prop.cuProps, prop.cuNum, "cuNum")]
    return _together(wants) if prop.sameDevice else wants


def options(prop: GroupDeclaration | None) -> Options:
    prop = given(prop, "udfCuGroupProp")
    count, name = prop.optionUdfCuListNum, "optionUdfCuListNum"
    if isinstance(prop, s.xrmUdfCuGroupPropertyV2):
        return [_option_v2(each) for each in counted(prop.optionUdfCuListProps, count, name)]
    return [_option(each) for each in counted(prop.optionUdfCuListProps, count, name)]


def group(prop: s.xrmCuGroupProperty | None) -> tuple[str, int]:
    """Its name, and the pool to draw on."""
    prop = given(prop, "cuGroupProp")
    return named(prop.udfCuGroupName, "udfCuGroupName"), prop.poolId


def pool(prop: PoolProperty | None) -> PoolWant:
    prop, device_ids = given(prop, "cuPoolProp"), []
    copies = within(prop.cuListNum, 0, c.XRM_MAX_POOL_CU_LIST_NUM, "cuListNum")
    if prop.xclbinNum < 0:
        raise invalid(f"xclbinNum is {prop.xclbinNum}, but must not be negative.")
    if isinstance(prop, s.xrmCuPoolPropertyV2):
        listed = prop.deviceIdListProp
        device_ids = counted(listed.deviceIds, listed.deviceNum, "deviceNum", least=0)
    if not (copies or prop.xclbinNum or device_ids):
        raise invalid("The pool would be empty: all of its counts are 0.")
    wants = several(prop.cuListProp) if copies else []
    return PoolWant(device_ids, bytes(prop.xclbinUuid), prop.xclbinNum, wants, copies)


def _option(prop: s.xrmUdfCuListProperty) -> list[Want]:
    wants = [_member(each) for each in counted(prop.udfCuProps, prop.cuNum, "cuNum")]
    return _together(wants) if prop.sameDevice else wants


def _option_v2(prop: s.xrmUdfCuListPropertyV2) -> list[Want]:
    members = counted(prop.udfCuProps, prop.cuNum, "cuNum")
    return [_member(each, each.deviceInfo, each.memoryInfo) for each in members]


def _member(prop: s.xrmUdfCuProperty | s.xrmUdfCuPropertyV2, *infos: int) -> Want:
    return _want("", "", named(prop.cuName, "cuName"), prop.devExcl, prop.requestLoad, 0, *infos)


def _together(wants: list[Want]) -> list[Want]:
    return [replace(want, virtual_device=0) for want in wants]


# Programs ask for the same few things again and again, so the decoding is kept.
@lru_cache(maxsize=1024, typed=True)
def _want(
    kernel: str,
    alias: str,
    cu_name: str,
    exclusive: bool,
    request_load: int,
    pool_id: int,
    device_info: int = 0,
    memory_info: int = 0,
    policy_info: int = 0,
) -> Want:
    for name in kernel, alias, cu_name:
        if not isinstance(name, str):
            raise TypeError(f"A name in an XRM struct must be str, but one is {name!r}.")
    _check_whole(
        poolId=pool_id, deviceInfo=device_info, memoryInfo=memory_info, policyInfo=policy_info
    )
    device_type, device = _constraint(device_info)
    memory_type, bank = _constraint(memory_info)
    policy = policy_info & c.XRM_POLICY_INFO_CONSTRAINT_TYPE_MASK
    is_hardware = device_type == c.XRM_DEVICE_INFO_CONSTRAINT_TYPE_HARDWARE_DEVICE_INDEX
    is_virtual = device_type == c.XRM_DEVICE_INFO_CONSTRAINT_TYPE_VIRTUAL_DEVICE_INDEX
    has_bank = memory_type == c.XRM_MEMORY_INFO_CONSTRAINT_TYPE_HARDWARE_MEMORY_INDEX
    return Want(
        kernel,
        alias,
        cu_name,
        int(load(request_load, "requestLoad")),
        device=device if is_hardware else None,
        virtual_device=device if is_virtual else None,
        bank=bank if has_bank else None,
        exclusive=bool(exclusive),
        pool_id=pool_id,
        policy=Policy(policy) if policy <= max(Policy) else Policy.DEFAULT,
        request_load=request_load,
        unknown_constraint=0 if is_hardware or is_virtual else device_type,
    )


def _check_whole(**fields: object) -> None:
    for name, value in fields.items():
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} in an XRM struct must be int, but is {value!r}.")


def _constraint(info: int) -> tuple[int, int]:
    """The type and the index in a deviceInfo, or in a memoryInfo, which has the same layout."""
    kind = info >> c.XRM_DEVICE_INFO_CONSTRAINT_TYPE_SHIFT & c.XRM_DEVICE_INFO_CONSTRAINT_TYPE_MASK
    return kind, info & c.XRM_DEVICE_INFO_DEVICE_INDEX_MASK
