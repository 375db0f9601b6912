"""Send requests to a core until the run ends, with `depth` of them in progress at once."""

from typing import Any

import cyclebed
from cyclebed import Ref, Testbed
from cyclebed.examples.async_pipeline import allocate, classify
from cyclebed.examples.squash import squash
from cyclebed.runtimes import nrt

# On the teaching machine, 8 MB go in, the core works for 2 ms, and 8 MB come out.
SHAPES = {"tiles": 1, "columns": 31_250, "passes": 60}


def main(bed: Testbed, depth: int) -> None:
    neff, model = cyclebed.compile(squash, on="teaching", shapes=SHAPES), Ref[Any]()
    nrt.nrt_init(nrt.NRT_FRAMEWORK_TYPE_NO_FW, "", "")
    nrt.nrt_load(neff, len(neff), 0, -1, model)
    if depth == 1:
        synchronous(bed, model.value)
    else:  # `classify` takes the same three steps with the asynchronous calls, nrta_*
        for lane in [bed.spawn(classify, bed, model.value) for _ in range(depth)]:
            bed.join(lane)


def synchronous(bed: Testbed, model: nrt.nrt_model_t) -> None:
    """Each call returns only when its work is done."""
    info = Ref[Any]()
    nrt.nrt_get_model_tensor_info(model, info)
    inputs, x, question = allocate(info.value.tensor_array[0])
    outputs, y, answer = allocate(info.value.tensor_array[1])
    while True:
        with bed.request():
            nrt.nrt_tensor_write(x, question, 0, len(question))
            nrt.nrt_execute(model, inputs, outputs)
            nrt.nrt_tensor_read(y, answer, 0, len(answer))
