"""The API's structs, with their C field names."""

from dataclasses import dataclass, field

from cyclebed.runtimes.api import Buffer
from cyclebed.runtimes.nrt.handles import Tensor


@dataclass(slots=True)
class nrt_version_t:
    rt_major: int = 0
    rt_minor: int = 0
    rt_patch: int = 0
    rt_maintenance: int = 0
    rt_detail: str = ""
    git_hash: str = ""


@dataclass(slots=True)
class nrt_instance_info_t:
    family: int = 0
    size: int = 0
    arch_name: str = ""
    device_revision: str = ""


@dataclass(slots=True)
class nrt_tensor_batch_op_t:
    offset: int = 0
    size: int = 0
    buffer: Buffer = None


@dataclass(slots=True)
class nrt_tensor_batch_t:
    tensor: Tensor | None = None
    ops: list[nrt_tensor_batch_op_t] = field(default_factory=list)
    num_ops: int = 0


@dataclass(slots=True)
class nrt_tensor_device_allocation_info_t:
    physical_address: int = 0
    size: int = 0
    hbm_index: int = 0


@dataclass(slots=True)
class nrt_vnc_memory_stats_t:
    bytes_used: int = 0
    bytes_limit: int = 0


@dataclass(slots=True)
class nrt_cc_comm_t:
    replica_group: list[int] = field(default_factory=list)
    rank: int = 0
    rank_n: int = 0
    ctx_device_id: int = 0
    ctx_device_count: int = 0
    vnc: int = 0


@dataclass(slots=True)
class nrt_tensor_list_t:
    tensors: list[Tensor] = field(default_factory=list)
    num_tensors: int = 0


@dataclass(slots=True)
class nrt_tensor_info_t:
    name: str = ""
    usage: int = 0
    size: int = 0
    dtype: int = 0
    shape: list[int] = field(default_factory=list)
    ndim: int = 0


@dataclass(slots=True)
class nrt_tensor_info_array_t:
    tensor_count: int = 0
    tensor_array: list[nrt_tensor_info_t] = field(default_factory=list)
