"""Maps, tensors and requests: what larod's client library does by itself."""

import os
from pathlib import Path

import pytest

from cyclebed import Ref
from cyclebed.runtimes import larod
from tests.runtimes.camera import camera, conversion, fails, out, params

NAMES = (Path(__file__).parent / "larod_names.txt").read_text().split()
FUNCTIONS = [name for name in NAMES if hasattr(getattr(larod, name), "__signature__")]


def test_every_name_of_the_header_is_public():
    assert set(larod.__all__) - set(NAMES) == {"LAROD_ERROR_POWER_NOT_AVAILABLE"}
    assert len(NAMES) == len(larod.__all__) - 1 > 150


def test_numeric_values_are_those_of_the_header():
    assert (larod.LAROD_ERROR_INFERENCE, larod.LAROD_ERROR_ALLOC) == (-1, -14)
    assert (larod.LAROD_ERROR_TENSOR_MISMATCH, larod.LAROD_ERROR_POWER_NOT_AVAILABLE) == (-12, -15)
    assert (larod.LAROD_TENSOR_DATA_TYPE_FLOAT32, larod.LAROD_TENSOR_DATA_TYPE_MAX) == (12, 14)
    assert (larod.LAROD_TENSOR_LAYOUT_420SP, larod.LAROD_CHIP_OPENCL) == (4, 13)
    assert (larod.LAROD_FD_TYPE_DMA, larod.LAROD_FD_TYPE_DISK) == (6, 3)


ON_FAILURE = {
    "larodGetModelId": 2**64 - 1,
    "larodGetTensorFd": -(2**31),
    "larodGetTensorFdOffset": -1,
}
TAKE_NULLS = ("larodCreateMap", "larodDisconnect", "larodClearError", "larodConvertVmemFdToDmabuf")


@pytest.mark.parametrize(
    "name", [n for n in FUNCTIONS if "Destroy" not in n and n not in TAKE_NULLS]
)
def test_null_arguments_give_the_documented_failure(name):
    function = getattr(larod, name)
    *parameters, last = function.__signature__.parameters.values()
    with camera():
        result = function(*(0 if p.annotation is int else None for p in parameters), error := Ref())
        assert last.name == "error"
        assert (result or 0) == ON_FAILURE.get(name, 0)
        assert error.value.code
        assert error.value.msg
        larod.larodClearError(error)
        assert error.value is None


def test_freeing_nothing_does_nothing():
    with camera() as cam:
        for nothing in (None, Ref()):
            for name in ("Map", "Model", "JobRequest", "InferenceRequest"):
                getattr(larod, f"larodDestroy{name}")(nothing)
            larod.larodDestroyModels(nothing, 0)
            larod.larodDestroyTensors(nothing, 0)
            larod.larodClearError(nothing)
            assert larod.larodDestroyTensors(None, nothing, 0)
            assert larod.larodDisconnect(nothing)
        assert cam.bed.last_failure is None


def test_a_map_keeps_each_key_with_its_type():
    with camera():
        made = params(text="a", one=1, two=(1, 2), four=(1, 2, 3, -(2**63)))
        assert larod.larodMapSetInt(made, "one", 7)
        assert larod.larodMapGetStr(made, "text") == "a"
        assert out(larod.larodMapGetInt, made, "one") == 7
        assert larod.larodMapGetIntArr2(made, "two") == [1, 2]
        assert larod.larodMapGetIntArr4(made, "four") == [1, 2, 3, -(2**63)]
        fails(larod.larodMapSetStr, made, "one", "x", saying="keeps its type")
        fails(larod.larodMapSetIntArr2, made, "four", 1, 2)
        fails(larod.larodMapSetIntArr4, made, "two", 1, 2, 3, 4)
        fails(larod.larodMapSetInt, made, "big", 2**63, saying="64 bits")
        fails(larod.larodMapGetIntArr2, made, "four", saying="larodMapGetIntArr4")
        fails(larod.larodMapGetStr, made, "txet", saying="Did you mean 'text'")
        fails(larod.larodMapGetInt, made, "text", untouched := Ref(5))
        assert untouched.value == 5
        larod.larodDestroyMap(ref := Ref(made))
        assert ref.value is None
        fails(larod.larodMapGetStr, made, "text", saying="destroyed")


def test_keys_and_texts_hold_128_bytes_with_the_final_zero():
    with camera():
        made = larod.larodCreateMap()
        assert larod.larodMapSetStr(made, "k" * 127, "v" * 127)
        fails(larod.larodMapSetInt, made, "k" * 128, 1, saying="129 bytes")
        fails(larod.larodMapSetStr, made, "k", "é" * 64, saying="129 bytes")


def test_a_new_tensor_has_the_documented_defaults():
    with camera():
        _, tensor = larod.larodCreateTensors(2)
        assert larod.larodGetTensorFd(tensor) == -1
        assert larod.larodGetTensorFdOffset(tensor) == out(larod.larodGetTensorFdSize, tensor) == 0
        assert out(larod.larodGetTensorFdProps, tensor) == larod.LAROD_FD_PROP_READWRITE
        assert larod.larodGetTensorDataType(tensor) == larod.LAROD_TENSOR_DATA_TYPE_UNSPECIFIED
        assert larod.larodGetTensorLayout(tensor) == larod.LAROD_TENSOR_LAYOUT_UNSPECIFIED
        assert larod.larodGetTensorName(tensor) == ""
        assert larod.larodGetTensorDims(tensor).len == larod.larodGetTensorPitches(tensor).len == 0
        assert out(larod.larodGetTensorByteSize, tensor) == 0


def test_attributes_read_back_and_bad_ones_change_nothing():
    with camera():
        (tensor,) = larod.larodCreateTensors(1)
        dims = larod.larodTensorDims(len=2)
        dims.dims[0], dims.dims[1] = 3, 5
        assert larod.larodSetTensorDims(tensor, dims)
        dims.dims[0] = 99  # it was copied
        assert larod.larodSetTensorDataType(tensor, larod.LAROD_TENSOR_DATA_TYPE_FLOAT32)
        assert out(larod.larodGetTensorByteSize, tensor) == 60
        assert larod.larodSetTensorPitches(tensor, larod.larodTensorPitches([96, 32], 2))
        good = {"Layout": 3, "Fd": 9, "FdSize": 100, "FdOffset": 4, "FdProps": 6}
        for name, value in good.items():
            assert getattr(larod, f"larodSetTensor{name}")(tensor, value)
        bad = [("Layout", 0), ("Layout", 5), ("DataType", 14), ("FdOffset", -1), ("FdProps", 0)]
        for name, value in [*bad, ("FdSize", -1), ("Dims", larod.larodTensorDims([], 13))]:
            fails(getattr(larod, f"larodSetTensor{name}"), tensor, value)
        fails(larod.larodSetTensorFd, tensor, -1, code=larod.LAROD_ERROR_FD)

        assert larod.larodGetTensorDims(tensor).dims[:3] == [3, 5, 0]
        assert larod.larodGetTensorPitches(tensor).pitches == [96, 32]
        assert out(larod.larodGetTensorByteSize, tensor) == 96
        assert larod.larodGetTensorLayout(tensor) == larod.LAROD_TENSOR_LAYOUT_NCHW
        assert (larod.larodGetTensorFd(tensor), larod.larodGetTensorFdOffset(tensor)) == (9, 4)
        assert out(larod.larodGetTensorFdSize, tensor) == 100
        assert out(larod.larodGetTensorFdProps, tensor) == larod.LAROD_FD_TYPE_DMA


@pytest.mark.parametrize(
    ("format", "size", "row", "layout", "dims", "pitches"),
    [
        ("rgb-interleaved", (224, 224), 672, 2, [1, 224, 224, 3], [150528, 150528, 672, 3]),
        ("rgb-planar", (250, 250), 256, 3, [1, 3, 250, 250], [192000, 192000, 64000, 256]),
        ("nv12", (300, 224), 320, 4, [3, 224, 300], [107520, 71680, 320]),
    ],
)
def test_pitches_are_whole_dimensions(format, size, row, layout, dims, pitches):
    with camera() as cam:
        given = conversion(format, size, "nv12", (8, 8), image_input_row__pitch=row)
        (tensor,) = larod.larodCreateModelInputs(cam.load(given, "cpu-proc"), count := Ref())
        assert (count.value, larod.larodGetTensorLayout(tensor)) == (1, layout)
        assert larod.larodGetTensorDims(tensor).dims == dims
        assert larod.larodGetTensorPitches(tensor).pitches == pitches
        (built,) = larod.larodCreateTensors(1)
        assert larod.larodBuildTensorDims(built, layout, *size, 3)
        assert larod.larodBuildTensorPitches(built, layout, row, size[1], 3)
        assert larod.larodGetTensorDims(built).dims == dims
        assert larod.larodGetTensorPitches(built).pitches == pitches
        fails(larod.larodBuildTensorDims, built, layout, 0, 8, 3, saying="width is 0")


def test_a_converted_descriptor_is_a_new_one_for_the_same_bytes():
    with camera() as cam:
        convert, fd, invalid = larod.larodConvertVmemFdToDmabuf, cam.file(b"frame"), [-(2**31)]
        with os.fdopen(convert(fd, 0), "rb") as converted:
            assert (converted.fileno() != fd, os.pread(converted.fileno(), 9, 0)) == (
                True,
                b"frame",
            )
        fails(convert, fd, 4096, saying="not simulated", returns=invalid)
        fails(convert, -1, 0, code=larod.LAROD_ERROR_FD, saying="no open", returns=invalid)


def test_a_request_needs_lengths_that_agree():
    with camera() as cam:
        model = cam.load()
        inputs, outputs = cam.own(model)
        request = cam.request(model, (inputs, outputs))
        larod.larodSetTensorPitches(inputs[0], larod.larodTensorPitches([1, 1, 1], 3))
        fails(larod.larodCreateJobRequest, model, inputs, 1, outputs, 1, None, saying="3 pitches")
        fails(larod.larodSetJobRequestInputs, request, inputs, 1, saying="3 pitches")
        fails(larod.larodSetJobRequestOutputs, request, outputs, 2, saying="holds 1 tensors")
        fails(larod.larodSetJobRequestPriority, request, 101)
        assert larod.larodRunJob(cam.conn, request)


def test_tracking_fixes_the_descriptor_and_stops_at_32():
    with camera() as cam:
        model, tensors = cam.load(), larod.larodCreateTensors(32)
        fails(larod.larodTrackTensor, cam.conn, tensors[0], code=larod.LAROD_ERROR_FD)
        allocated = larod.larodAllocModelOutputs(cam.conn, model, 0, None, None)
        for tensor in tensors:
            larod.larodSetTensorFd(tensor, cam.file(b"x"))
        assert all(larod.larodTrackTensor(cam.conn, tensor) for tensor in tensors[:31])
        fails(larod.larodTrackTensor, cam.conn, tensors[0], saying="already")
        fails(larod.larodTrackTensor, cam.conn, tensors[31], saying="32 tensors")
        fails(larod.larodAllocModelInputs, cam.conn, model, 0, None, None, code=-14)
        for name in ("Fd", "FdSize", "FdOffset", "FdProps"):
            fails(getattr(larod, f"larodSetTensor{name}"), tensors[0], 1, saying="tracked")

        larod.larodDestroyTensors(Ref(tensors[:1]), 1)  # the older form untracks nothing
        fails(larod.larodTrackTensor, cam.conn, tensors[31], saying="32 tensors")
        assert larod.larodDestroyTensors(cam.conn, ref := Ref(allocated), 1)
        assert ref.value is None
        assert larod.larodTrackTensor(cam.conn, tensors[31])


@pytest.mark.parametrize(
    ("machine", "device", "wanted", "props"),
    [
        ("axis-q1656", "axis-a8-dlpu-tflite", 0, (3, 3)),
        ("axis-q1615", "google-edge-tpu-tflite", 0, (6, 3)),
        ("axis-q1615", "google-edge-tpu-tflite", 1, (3, 3)),
        ("axis-m3085", "ambarella-cvflow", 2, (6, 6)),
    ],
)
def test_allocated_buffers_have_the_devices_properties(machine, device, wanted, props):
    with camera(machine) as cam:
        model = cam.load(device=device)
        tensors = [
            allocate(cam.conn, model, wanted, None, None)[0]
            for allocate in (larod.larodAllocModelInputs, larod.larodAllocModelOutputs)
        ]
        assert tuple(out(larod.larodGetTensorFdProps, x) for x in tensors) == props
        assert [os.fstat(larod.larodGetTensorFd(x)).st_size for x in tensors] == [150528, 1000]
        fails(larod.larodAllocModelInputs, cam.conn, model, 7, None, None, code=-14)


def test_no_descriptor_outlives_its_process():
    def is_open(fd):
        try:
            return bool(os.fstat(fd))
        except OSError:
            return False

    before = sum(map(is_open, range(512)))
    with camera() as cam:
        model = cam.load()
        cam.tensors(model)
        assert larod.larodTrackTensor(cam.conn, cam.own(model)[0][0])
    assert sum(map(is_open, range(512))) == before


def test_arguments_that_fit_no_form_raise():
    with camera() as cam, pytest.raises(TypeError, match="fit no form of larodLoadModel"):
        larod.larodLoadModel(cam.conn, -1, "cpu-proc", 1, "name", None)
