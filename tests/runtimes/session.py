"""Host code that the tests of the Neuron runtime share."""

from functools import cache

import cyclebed
from cyclebed import Ref
from cyclebed.runtimes import nrt

compiled = cache(cyclebed.compile)


def init():
    return nrt.nrt_init(nrt.NRT_FRAMEWORK_TYPE_NO_FW, "", "")


def out(function, *args):
    """What a call that must succeed writes to its last parameter."""
    result = Ref()
    assert function(*args, result) == nrt.NRT_SUCCESS
    return result.value


def tensor(size, vnc=0, placement=nrt.NRT_TENSOR_PLACEMENT_DEVICE, name=None):
    return out(nrt.nrt_tensor_allocate, placement, vnc, size, name)


def contents(tensor):
    data = bytearray(nrt.nrt_tensor_get_size(tensor))
    assert nrt.nrt_tensor_read(tensor, data, 0, len(data)) == nrt.NRT_SUCCESS
    return bytes(data)


def bytes_used(vnc=0):
    stats = nrt.nrt_vnc_memory_stats_t()
    assert nrt.nrt_get_vnc_memory_stats(vnc, stats, 16, None) == nrt.NRT_SUCCESS
    return stats.bytes_used


def load(neff, vnc=0):
    return out(nrt.nrt_load, neff, len(neff), vnc, -1)


class Loaded:
    """A model with one set of tensors: a built-in name, an artifact, or a model that is loaded."""

    def __init__(self, model="resnet18", vnc=0, **tensor_options):
        if isinstance(model, str):
            model = compiled(model, on="inf2.xlarge")
        self.model = load(model, vnc) if isinstance(model, bytes) else model
        self.inputs, self.outputs = (out(nrt.nrt_allocate_tensor_set) for _ in range(2))
        self.tensors = {}
        self.infos = out(nrt.nrt_get_model_tensor_info, self.model).tensor_array
        for info in self.infos:
            made = self.tensors[info.name] = tensor(
                info.size, vnc, name=info.name, **tensor_options
            )
            nrt.nrt_add_tensor_to_tensor_set(
                (self.inputs, self.outputs)[info.usage], info.name, made
            )

    def execute(self):
        return nrt.nrt_execute(self.model, self.inputs, self.outputs)

    def schedule(self, ret=None):
        return out(nrt.nrta_execute_schedule, self.model, self.inputs, self.outputs, 0, ret)

    def call(self):
        """Write the inputs, execute, and read the outputs."""
        for usage, copy in enumerate((nrt.nrt_tensor_write, nrt.nrt_tensor_read)):
            assert not usage or self.execute() == nrt.NRT_SUCCESS
            for info in self.infos:
                if info.usage == usage:
                    copy(self.tensors[info.name], bytearray(info.size), 0, info.size)


def wait(bed, seq, step="10 us"):
    while not out(nrt.nrta_is_completed, seq):
        bed.sleep(step)
