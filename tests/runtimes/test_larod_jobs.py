"""Running jobs: their checks, their bytes, their order and their time."""

import mmap
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError, Ref
from cyclebed.runtimes import larod
from tests.models.tflite_files import File
from tests.runtimes.camera import (
    DLPU,
    PRIVATE,
    camera,
    connect,
    conversion,
    fails,
    out,
    params,
    read,
)  # fmt: skip

TPU = "google-edge-tpu-tflite"

# The colour bars of ITU-R BT.601, in the limited range.
YUV = {
    "red": (81, 90, 240),
    "green": (145, 54, 34),
    "blue": (41, 240, 110),
    "white": (235, 128, 128),
}
RGB = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}


def quadrants(colours, width, height):
    """Red and green above blue and white."""
    corners = np.array(list(colours.values()), np.uint8).reshape(2, 2, 3)
    return corners.repeat(height // 2, axis=0).repeat(width // 2, axis=1)


def nv12(yuv):
    return yuv[..., 0].tobytes() + yuv[::2, ::2, 1:].tobytes()


def test_the_sequence_of_a_real_application(shared_data):
    path = shared_data / "models" / "mobilenet_v2_1.0_224_quant.tflite"
    with camera() as cam, path.open("rb") as file:
        conn, bed, error = cam.conn, cam.bed, Ref()
        bed.refuse_power("600 ms", "dlpu")
        for attempt in range(1, 50):
            model = larod.larodLoadModel(
                conn, file.fileno(), cam.device(), PRIVATE, "m", None, error
            )
            if model:
                break
            assert error.value.code == larod.LAROD_ERROR_POWER_NOT_AVAILABLE
            bed.sleep(0.25 * attempt)
        assert attempt == 3

        probes = larod.larodAllocModelInputs(conn, model, 0, count := Ref(), None)
        _, height, width, _ = larod.larodGetTensorDims(probes[0]).dims
        assert larod.larodDestroyTensors(conn, Ref(probes), count.value)
        outputs = larod.larodAllocModelOutputs(conn, model, larod.LAROD_FD_TYPE_DISK, None, None)
        scores = mmap.mmap(larod.larodGetTensorFd(outputs[0]), 1001)
        seen = []
        bed.set_outputs(model, lambda inputs: seen.extend(inputs.values()) or len(seen))

        settings = conversion("nv12", (640, 360), "rgb-interleaved", (width, height))
        converter = cam.load(settings, "cpu-proc")
        between = larod.larodAllocModelOutputs(conn, converter, 0, None, None)
        frame = nv12(quadrants(YUV, 640, 360))
        video = larod.larodCreateTensors(2)
        for index, tensor in enumerate(video):
            larod.larodSetTensorFd(tensor, cam.file(bytes(4096 * index) + frame))
            larod.larodSetTensorFdOffset(tensor, 4096 * index)
            larod.larodSetTensorFdSize(tensor, len(frame))
            larod.larodSetTensorFdProps(tensor, larod.LAROD_FD_TYPE_DMA)
            assert larod.larodTrackTensor(conn, tensor)
        preprocess = cam.request(converter, (video[:1], between))
        infer = cam.request(model, (between, outputs))
        for number in range(1, 5):
            assert larod.larodSetJobRequestInputs(preprocess, [video[number % 2]], 1)
            assert larod.larodRunJob(conn, preprocess)
            assert cam.job_seconds(infer) == pytest.approx(5.36e-3, rel=0.1)  # as Axis measured
            assert set(scores[:]) == {number}
            away_from_edges = np.r_[:108, 116:224]
            wrong = seen[-1][0].astype(int) - quadrants(RGB, 224, 224)
            assert abs(wrong[np.ix_(away_from_edges, away_from_edges)]).max() <= 1

        larod.larodDestroyMap(Ref(settings))
        larod.larodDestroyModel(Ref(model))
        assert larod.larodDisconnect(Ref(conn))
        for tensors in (video, between, outputs):
            assert larod.larodDestroyTensors(None, Ref(tensors), len(tensors))
        larod.larodDestroyJobRequest(ref := Ref(infer))
        assert ref.value is None
        assert [call["count"] for call in bed.result().summary["failed_calls"]] == [2]


def converted(cam, settings, data, crop=None, device="cpu-proc"):
    model = cam.load(settings, device)
    inputs, outputs = tensors = cam.tensors(model)
    os.pwrite(larod.larodGetTensorFd(inputs[0]), data, 0)
    request = cam.request(model, tensors)
    assert larod.larodSetJobRequestParams(request, crop and params(image_input_crop=crop))
    assert larod.larodRunJob(cam.conn, request), cam.bed.last_failure
    return np.frombuffer(read(outputs[0]), np.uint8).astype(int)


@pytest.mark.parametrize("device", ["cpu-proc", "axis-ace-proc", "axis-a8-gpu-proc"])
def test_colours_are_those_of_bt_601(device):
    with camera() as cam:
        settings = conversion("nv12", (8, 4), "rgb-interleaved", (8, 4))
        result = converted(cam, settings, nv12(quadrants(YUV, 8, 4)), device=device)
        assert abs(result - quadrants(RGB, 8, 4).ravel()).max() <= 1
        back = converted(
            cam,
            conversion("rgb-interleaved", (8, 4), "nv12", (8, 4)),
            quadrants(RGB, 8, 4).tobytes(),
        )
        assert bytes(back.tolist()) == nv12(quadrants(YUV, 8, 4))


@given(
    st.integers(0, 6), st.integers(0, 6), st.integers(1, 5), st.integers(1, 5), st.integers(0, 3)
)
def test_a_crop_at_its_own_size_is_a_slice_whatever_the_padding(x, y, half_w, half_h, padding):
    width, height = 2 * half_w, 2 * half_h
    rows = np.random.default_rng(0).integers(0, 256, (16, 48 + 2 * padding), np.uint8)
    with camera() as cam:
        settings = conversion(
            "rgb-interleaved", (16, 16), "rgb-planar", (width, height),
            image_input_row__pitch=rows.shape[1], image_output_row__pitch=width + 2 * padding,
        )  # fmt: skip
        planes = converted(cam, settings, rows.tobytes(), (x, y, width, height)).reshape(
            3, height, -1
        )
    image = rows[:, :48].reshape(16, 16, 3)
    assert (planes[..., :width] == image[y : y + height, x : x + width].transpose(2, 0, 1)).all()


def test_a_job_is_checked_against_its_model(tmp_path):
    with camera() as cam:
        model = cam.load()

        def refused(setter, value, code, saying, side=0, props=larod.LAROD_FD_PROP_READWRITE):
            tensors = cam.own(model, props)
            assert getattr(larod, f"larodSetTensor{setter}")(tensors[side][0], value)
            fails(
                larod.larodRunJob, cam.conn, cam.request(model, tensors), code=code, saying=saying
            )

        refused("Fd", cam.file(bytes(1234)), -3, "holds 1234 bytes, but the model needs 150528")
        refused("FdSize", 1234, -12, "holds 1234 bytes, but the model needs 150528")
        refused("FdOffset", 28, -3, "holds 150500 bytes")
        refused("Fd", cam.file(b""), -3, "holds 0 bytes", side=1, props=larod.LAROD_FD_PROP_MAP)
        refused("Dims", larod.larodTensorDims([1, 3, 224, 224], 4), -12, "[1, 224, 224, 3]")
        refused("Pitches", larod.larodTensorPitches([9, 9, 9, 9], 4), -12, "672")
        refused("DataType", larod.LAROD_TENSOR_DATA_TYPE_FLOAT32, -12, "UINT8")
        refused("Layout", larod.LAROD_TENSOR_LAYOUT_NCHW, -12, "NHWC")
        refused("FdProps", larod.LAROD_FD_PROP_DMABUF, -3, "takes only readwrite, map")
        refused("Fd", 999, -3, "Bad file descriptor")
        (tmp_path / "file").write_bytes(bytes(1000))
        with (tmp_path / "file").open("rb") as file:
            refused("Fd", file.fileno(), -3, "not open for writing", side=1)
        bare, outputs = larod.larodCreateTensors(2), cam.own(model)[1]
        fails(larod.larodRunJob, cam.conn, cam.request(model, (bare, outputs)), code=-12)
        fails(larod.larodRunJob, cam.conn, cam.request(model, (bare[:1], outputs)), code=-3)
        converter = cam.load(conversion("nv12", (8, 8), "nv12", (8, 8)), "cpu-proc")
        outside = cam.request(converter, given=params(image_input_crop=(4, 4, 8, 8)))
        fails(larod.larodRunJob, cam.conn, outside, code=-1, saying="not inside")


def test_an_output_goes_to_its_offset_and_a_request_keeps_its_copies():
    with camera() as cam:
        model, fd = cam.load(), cam.file(b"head")
        inputs, outputs = cam.own(model)[0], larod.larodCreateTensors(1)
        larod.larodSetTensorFd(outputs[0], fd)
        larod.larodSetTensorFdOffset(outputs[0], 4)
        request = larod.larodCreateInferenceRequest(model, inputs, 1, outputs, 1)
        larod.larodSetTensorFdOffset(outputs[0], 0)
        larod.larodDestroyTensors(Ref(inputs), 1)
        assert larod.larodRunInference(cam.conn, infReq=request)
        assert os.pread(fd, 2000, 0) == b"head" + bytes(1000)

        other = cam.load("ssd_mobilenet_v2")
        inputs, outputs = cam.tensors(other)
        assert larod.larodSetInferenceRequestModel(request, other)
        fails(larod.larodRunInference, cam.conn, request, code=larod.LAROD_ERROR_TENSOR_MISMATCH)
        assert larod.larodSetInferenceRequestInputs(request, inputs, 1)
        assert larod.larodSetInferenceRequestOutputs(request, outputs, 4)
        assert larod.larodSetInferenceRequestPriority(request, 0)
        done = cam.bed.queue()
        assert larod.larodRunInferenceAsync(cam.conn, request, lambda *got: done.put(got), "tag")
        assert done.get() == ("tag", None)
        assert larod.larodSetJobRequestModel(request, model)
        assert larod.larodSetJobRequestOutputs(request, outputs, 1)
        larod.larodDestroyInferenceRequest(Ref(request))
        fails(larod.larodRunJob, cam.conn, request, saying="destroyed")


def test_a_freed_buffer_is_never_written_through_its_old_number():
    with camera() as cam:
        model = cam.load()
        inputs, outputs = cam.tensors(model)
        request = cam.request(model, (inputs, outputs))
        larod.larodDestroyTensors(cam.conn, Ref(outputs), 1)
        precious = cam.file(b"x" * 1000)
        fails(larod.larodRunJob, cam.conn, request, code=-3, saying="destroyed")
        assert os.pread(precious, 1000, 0) == b"x" * 1000


def finishing_order(cam, submissions, holder=None):
    """Submit (tag, connection, priority) while a long job of `holder` has the hardware."""
    done, conns = cam.bed.queue(), {conn for _, conn, _ in submissions}
    holder = holder or connect()
    blocker = cam.request(cam.load("yolov5n", conn=holder), conn=holder)
    requests = {conn: cam.request(cam.load(conn=conn), conn=conn) for conn in conns}
    larod.larodRunJobAsync(holder, blocker, lambda *_: None, None)
    for tag, conn, priority in submissions:
        larod.larodSetJobRequestPriority(requests[conn], priority)
        assert larod.larodRunJobAsync(conn, requests[conn], lambda tag, _: done.put(tag), tag)
    return "".join(done.get() for _ in submissions)


def test_an_urgent_job_is_the_next_of_its_session():
    with camera() as cam:
        jobs = [(tag, cam.conn, 100 if tag == "H" else 0) for tag in "abcHde"]
        assert finishing_order(cam, jobs, cam.conn) == "Habcde"


@pytest.mark.parametrize(("policy", "order"), [("fifo", "abXcY"), ("round-robin", "aXbYc")])
@pytest.mark.parametrize("priority", [0, 100])
def test_a_priority_does_not_reorder_another_sessions_jobs(policy, order, priority):
    with camera(set={"larod.policy": policy}) as cam:
        other = connect()
        jobs = [(t, other, priority) if t.isupper() else (t, cam.conn, 50) for t in "abXcY"]
        assert finishing_order(cam, jobs) == order


def test_in_round_robin_no_session_runs_twice_while_another_waits():
    with camera(set={"larod.policy": "round-robin"}) as cam:
        other = connect()
        jobs = [(t, other if t.isupper() else cam.conn, 50) for t in "abXcY"]
        assert finishing_order(cam, jobs, holder=cam.conn) == "XaYbc"


def test_a_dma_buf_that_must_be_mapped_for_its_offset_is_synchronised():
    with camera("axis-q1615", set={"larod.sync_bandwidth": "1 GB/s"}) as cam:
        model, seconds = cam.load(device=TPU), []
        for props in (larod.LAROD_FD_PROP_MAP, larod.LAROD_FD_TYPE_DMA):
            (image,), outputs = cam.own(model)
            larod.larodSetTensorFd(image, cam.file(bytes(200_000)))
            larod.larodSetTensorFdOffset(image, 4096)
            larod.larodSetTensorFdProps(image, props)
            seconds.append(cam.job_seconds(cam.request(model, ([image], outputs))))
        assert seconds[1] - seconds[0] == pytest.approx(224 * 224 * 3 / 1e9)


def test_a_network_whose_weights_are_hidden_still_displaces_others_from_an_edge_tpu():
    net = File()
    x = net.input((1, 8), "uint8")
    hidden = net.bytes(net.op("edgetpu-custom-op", x, shape=(1, 8), dtype="uint8"))
    floats = cyclebed.compile("mobilenet_v2", on="axis-q1615", dtype="fp32")
    with camera("axis-q1615") as cam:
        on_tpu, on_cpu = (
            larod.larodLoadModel(cam.conn, cam.file(data), cam.device(TPU), PRIVATE, "m", None)
            for data in (hidden, floats)
        )
        request = cam.request(cam.load(device=TPU))
        warm_s = [cam.job_seconds(request) for _ in range(2)][-1]
        cam.job_seconds(cam.request(on_cpu))
        assert cam.job_seconds(request) == pytest.approx(warm_s)
        cam.job_seconds(cam.request(on_tpu))
        assert cam.job_seconds(request) - warm_s == pytest.approx(3.5e6 / 0.4e9, rel=0.03)


def test_a_device_is_read_for_as_long_as_it_gives_bytes():
    zero, null = Path("/dev/zero"), Path(os.devnull)
    with camera() as cam, zero.open("rb") as zeros, null.open("rb") as nothing:
        model = cam.load()
        inputs, _ = tensors = cam.own(model)
        larod.larodSetTensorFd(inputs[0], zeros.fileno())
        assert larod.larodRunJob(cam.conn, cam.request(model, tensors))
        larod.larodSetTensorFd(inputs[0], nothing.fileno())
        fails(larod.larodRunJob, cam.conn, cam.request(model, tensors), code=-3, saying="holds 0")


def test_an_output_that_is_cut_short_fails_its_job():
    with camera() as cam:
        model, limits = cam.load(), resource.getrlimit(resource.RLIMIT_FSIZE)
        _, outputs = tensors = cam.own(model)
        larod.larodSetTensorFdOffset(outputs[0], 2**30 - 600)
        request = cam.request(model, tensors)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, limits[1]))
        try:
            fails(larod.larodRunJob, cam.conn, request, code=-3, saying="only 600 of its 1000")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_numbers_that_c_cannot_hold_and_a_double_free_are_refused():
    with camera() as cam:
        (tensor,) = larod.larodCreateTensors(1)
        fails(larod.larodSetTensorFd, tensor, 2**31, code=-3)
        fails(larod.larodSetTensorFdOffset, tensor, 2**63)
        fails(larod.larodLoadModel, cam.conn, 2**31, cam.device(), PRIVATE, "m", None, code=-3)
        inputs, _ = cam.tensors(cam.load())
        fails(larod.larodDestroyTensors, cam.conn, Ref(inputs * 2), 2, saying="twice")
        assert larod.larodDestroyTensors(cam.conn, Ref(inputs), 1)


def test_tracked_beats_mapped_and_mapped_beats_read_and_written():
    with camera() as cam:
        model, seconds = cam.load("yolov5n"), []
        for props, tracks in [(2, True), (6, True), (2, False), (1, False)]:
            tensors = cam.own(model, props)
            assert all(larod.larodTrackTensor(cam.conn, x) for (x,) in tensors if tracks)
            request = cam.request(model, tensors)
            first, later = cam.job_seconds(request), cam.job_seconds(request)
            assert (first > 1.001 * later) == tracks  # the one mapping
            seconds.append(later)
        assert seconds == sorted(set(seconds))
        moved_bytes = 640 * 640 * 3 + 25200 * 85
        assert seconds[-1] - seconds[0] == pytest.approx(moved_bytes / 1.5e9 + 2 * 20e-6)


@pytest.mark.parametrize(
    ("device", "blocks", "overlaps"),
    [
        ("cpu-proc", True, True),
        ("axis-ace-proc", True, True),
        ("axis-a8-dlpu-proc", False, False),
        ("axis-a8-gpu-proc", True, False),
        ("axis-a8-gpu-proc", False, True),
    ],
)
def test_back_ends_that_share_hardware_take_turns(device, blocks, overlaps):
    with camera(set={"gpu.blocks_npu": blocks}) as cam:
        long = cam.request(cam.load("yolov5n", DLPU))
        short = cam.request(
            cam.load(conversion("nv12", (64, 64), "rgb-interleaved", (64, 64)), device)
        )
        larod.larodRunJobAsync(cam.conn, long, lambda *_: None, None)
        assert (cam.job_seconds(short) < 0.01) == overlaps


def test_a_callback_may_not_block_but_may_submit():
    with camera() as cam:
        model, done = cam.load(), cam.bed.queue()
        request = cam.request(model)

        def callback(left, error):
            fails(larod.larodRunJob, cam.conn, request, saying="from a callback")
            fails(larod.larodDeleteModel, cam.conn, model, saying="from a callback")
            if left:
                larod.larodRunJobAsync(cam.conn, request, callback, left - 1)
            done.put(error)

        larod.larodRunJobAsync(cam.conn, request, callback, 2)
        assert [done.get() for _ in range(3)] == [None] * 3


def test_an_exception_in_a_callback_is_not_lost():
    with pytest.raises(ZeroDivisionError), camera() as cam:  # noqa: PT012
        larod.larodRunJobAsync(cam.conn, cam.request(cam.load()), lambda *_: 1 / 0, None)
        cam.bed.sleep(1)


def test_power_is_asked_before_each_job_and_never_taken_back():
    with camera() as cam:
        request, codes = cam.request(cam.load()), cam.bed.queue()
        for _ in range(2):
            larod.larodRunJobAsync(cam.conn, request, lambda _, e: codes.put(e and e.code), None)
        cam.bed.sleep("1 ms")
        cam.bed.refuse_power("1 s", "dlpu")
        assert {codes.get(), codes.get()} == {None, larod.LAROD_ERROR_POWER_NOT_AVAILABLE}
        assert cam.load(device="cpu-tflite")
        cam.bed.sleep("1 s")
        assert larod.larodRunJob(cam.conn, request)
        with pytest.raises(InputError, match="Choose from: ace, cpu, dlpu, gpu"):
            cam.bed.refuse_power(1, "xyz")


def test_a_disconnect_ends_what_waits():
    with camera() as cam:
        request, heard = cam.request(cam.load()), []
        larod.larodRunJobAsync(cam.conn, request, lambda *got: heard.append(got), None)
        waiter = cam.bed.spawn(larod.larodRunJob, cam.conn, request, error := Ref())
        cam.bed.sleep("1 ms")
        larod.larodDisconnect(Ref(cam.conn))
        assert (cam.bed.join(waiter), error.value.code, heard) == (False, -6, [])
        assert out(larod.larodGetNumSessions, connect()) == 1


def test_an_output_may_be_a_pipe_that_wakes_its_reader_and_never_stops_the_run():
    reading, writing = os.pipe()
    with (
        camera() as cam,
        os.fdopen(reading, "rb", 0) as reader,
        os.fdopen(writing, "wb", 0) as writer,
    ):
        inputs, outputs = cam.own(model := cam.load())
        assert larod.larodSetTensorFd(outputs[0], writing)
        request = cam.request(model, (inputs, outputs))
        assert larod.larodRunJobAsync(cam.conn, request, lambda *_: None, None)
        assert cam.bed.wait_readable([reader]) == [reader]
        assert len(reader.read(1 << 16)) == out(larod.larodGetTensorByteSize, outputs[0])
        os.set_blocking(writing, False)
        while writer.write(bytes(4096)):
            pass
        os.set_blocking(writing, True)
        fails(larod.larodRunJob, cam.conn, request, code=larod.LAROD_ERROR_FD, saying="room for")
