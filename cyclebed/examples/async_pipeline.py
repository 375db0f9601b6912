"""Classify batches of images until the run ends, with `depth` of them in progress at once."""

import os
from typing import Any

import cyclebed
from cyclebed import Ref, Testbed
from cyclebed.runtimes import nrt

WRITES, READS = 0, 1  # a core has two tensor queues


def main(bed: Testbed, depth: int) -> None:
    neff = cyclebed.compile("resnet50", on="inf2.xlarge", batch=4)
    model = Ref[Any]()
    nrt.nrt_init(nrt.NRT_FRAMEWORK_TYPE_NO_FW, "", "")
    nrt.nrt_load(neff, len(neff), 0, -1, model)
    for lane in [bed.spawn(classify, bed, model.value) for _ in range(depth)]:
        bed.join(lane)


def classify(bed: Testbed, model: nrt.nrt_model_t) -> None:
    """Write, execute, read. Nothing orders the three queues, so each step waits for the last."""
    info, seq = Ref[Any](), Ref[int]()
    nrt.nrt_get_model_tensor_info(model, info)
    inputs, image, pixels = allocate(info.value.tensor_array[0])
    outputs, logits, scores = allocate(info.value.tensor_array[1])
    while True:
        with bed.request():
            nrt.nrta_tensor_write(image, pixels, 0, len(pixels), WRITES, None, seq)
            wait(bed, seq.value)
            nrt.nrta_execute_schedule(model, inputs, outputs, 0, None, seq)
            wait(bed, seq.value)
            nrt.nrta_tensor_read(scores, logits, 0, len(scores), READS, None, seq)
            wait(bed, seq.value)


def allocate(info: nrt.nrt_tensor_info_t) -> tuple[Any, Any, bytearray]:
    """A set with one tensor on core 0, the tensor, and a host buffer of its size."""
    tensors, tensor = Ref[Any](), Ref[Any]()
    nrt.nrt_allocate_tensor_set(tensors)
    nrt.nrt_tensor_allocate(nrt.NRT_TENSOR_PLACEMENT_DEVICE, 0, info.size, info.name, tensor)
    nrt.nrt_add_tensor_to_tensor_set(tensors.value, info.name, tensor.value)
    return tensors.value, tensor.value, bytearray(info.size)


def wait(bed: Testbed, seq: int) -> None:
    readable, writable = os.pipe()
    try:
        nrt.nrta_event_register_seq_id_completion(seq, writable)
        bed.wait_readable([readable])
    finally:
        os.close(readable)
        os.close(writable)
