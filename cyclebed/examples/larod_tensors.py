"""The same job through larod, on tensors that are read and written, mapped, or tracked too."""

import tempfile
from contextlib import ExitStack
from typing import Any

import cyclebed
from cyclebed import Ref
from cyclebed.runtimes import larod

WAYS = {
    "read and written": (larod.LAROD_FD_PROP_READWRITE, False),
    "mapped": (larod.LAROD_FD_PROP_MAP, False),
    "mapped and tracked": (larod.LAROD_FD_PROP_MAP, True),
}


def main(bed: Any, model: str, jobs: int) -> None:
    connection = Ref[larod.larodConnection]()
    larod.larodConnect(connection)
    conn = connection.value
    device = larod.larodGetDevice(conn, "a9-dlpu-tflite", 0)
    with ExitStack() as files:
        file = files.enter_context(tempfile.TemporaryFile(buffering=0))  # or open a .tflite
        file.write(cyclebed.compile(model, on="axis-q1728"))
        private = larod.LAROD_ACCESS_PRIVATE
        loaded = larod.larodLoadModel(conn, file.fileno(), device, private, model, None)

        for way, (props, tracks) in WAYS.items():
            inputs = larod.larodCreateModelInputs(loaded, None) or []
            outputs = larod.larodCreateModelOutputs(loaded, None) or []
            for tensor in inputs + outputs:
                larod.larodGetTensorByteSize(tensor, size := Ref[int]())
                buffer = files.enter_context(tempfile.TemporaryFile())
                buffer.truncate(size.value)
                larod.larodSetTensorFd(tensor, buffer.fileno())
                larod.larodSetTensorFdProps(tensor, props)
                if tracks:
                    larod.larodTrackTensor(conn, tensor)
            request = larod.larodCreateJobRequest(
                loaded, inputs, len(inputs), outputs, len(outputs), None
            )
            for _ in range(jobs):
                with bed.request(way):
                    larod.larodRunJob(conn, request)
    larod.larodDisconnect(connection)
