"""Small runs that the tests of reports share."""

import cyclebed
from cyclebed import Ref, Testbed
from cyclebed.runtimes import nrt

TEN_MS = {"service_time": "10 ms"}
HOSTILE = "=1+1 </script><img src=x onerror=alert(1)> $x^$ [red]\x1b[2J\u202e 模型"


def poisson(per_s):
    return {"kind": "poisson", "rate": f"{per_s}/s"}


def scenario(top=(), **workload):
    """An inference workload, `w`, on the two cores of an inf2.xlarge."""
    return {
        "duration": "10 s",
        "seed": 1,
        "machines": {"fleet": {"type": "inf2.xlarge"}},
        "workloads": {"w": {"kind": "inference", **workload}},
        **dict(top),
    }


def blocking_calls(threads, pause="0 s"):
    """Each thread writes an input and executes, twelve times, on the same core."""
    neff = cyclebed.compile("mobilenet_v2", on="inf2.xlarge")

    def tensors(usage):
        made = Ref()
        nrt.nrt_allocate_tensor_set(made)
        for each in info.value.tensor_array:
            if each.usage == usage:
                nrt.nrt_tensor_allocate(0, 0, each.size, each.name, tensor := Ref())
                nrt.nrt_add_tensor_to_tensor_set(made.value, each.name, tensor.value)
                size = each.size
        return made.value, tensor.value, size

    def serve():
        inputs, image, size = tensors(nrt.NRT_TENSOR_USAGE_INPUT)
        outputs, _, _ = tensors(nrt.NRT_TENSOR_USAGE_OUTPUT)
        for _ in range(12):
            nrt.nrt_tensor_write(image, bytes(size), 0, size)
            assert nrt.nrt_execute(model.value, inputs, outputs) == nrt.NRT_SUCCESS
            bed.sleep(pause)

    with Testbed("inf2.xlarge", detail="request") as bed:
        nrt.nrt_init(nrt.NRT_FRAMEWORK_TYPE_NO_FW, "", "")
        nrt.nrt_load(neff, len(neff), 0, 1, model := Ref())
        nrt.nrt_get_model_tensor_info(model.value, info := Ref())
        for thread in [bed.spawn(serve) for _ in range(threads)]:
            bed.join(thread)
    return bed.result()
