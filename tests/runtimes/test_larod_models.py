"""Sessions, devices, and the loading and owning of models."""

import pytest

import cyclebed
from cyclebed import Ref, Testbed
from cyclebed.runtimes import larod
from tests.runtimes.camera import (
    DLPU,
    PRIVATE,
    PUBLIC,
    camera,
    compiled,
    connect,
    conversion,
    fails,
    out,
    params,
)  # fmt: skip

SMALL = "nv12", (8, 8), "nv12", (8, 8)


def test_an_artpec_8_lists_the_devices_that_a_real_one_does():
    with camera() as cam:
        devices = larod.larodListDevices(cam.conn, count := Ref())
        assert [larod.larodGetDeviceName(device) for device in devices] == [
            "cpu-tflite", "axis-ace-proc", "cpu-proc", DLPU,
            "axis-a8-dlpu-native", "axis-a8-dlpu-proc", "axis-a8-gpu-proc",
        ]  # fmt: skip
        assert (count.value, out(larod.larodGetDeviceInstance, devices[0])) == (7, 0)
        assert cam.device() is devices[3]
        fails(larod.larodGetDevice, cam.conn, "a8-dlpu-tflite", 0, code=-9, saying=DLPU)
        fails(larod.larodGetDevice, cam.conn, DLPU, 1, code=-9)


def test_sessions_end_with_a_disconnect_or_their_process():
    with camera() as cam:
        other = connect()
        device = larod.larodGetDevice(other, DLPU, 0)
        assert (
            cam.bed.join(cam.bed.spawn_process(lambda: out(larod.larodGetNumSessions, connect())))
            == 3
        )
        cam.bed.join(cam.bed.spawn_process(fails, larod.larodGetModel, other, 1, code=-6))
        assert larod.larodDisconnect(ref := Ref(other))
        assert (ref.value, out(larod.larodGetNumSessions, cam.conn)) == (None, 1)
        assert not larod.larodDisconnect(closed := Ref(other), error := Ref())
        assert (closed.value, error.value.code) == (None, larod.LAROD_ERROR_CONNECTION)
        fails(larod.larodGetDeviceName, device)


def test_only_a_camera_has_the_service():
    with Testbed("inf2.xlarge"):
        fails(larod.larodConnect, Ref(), code=larod.LAROD_ERROR_CONNECTION, saying="axis-q1656")


def test_a_model_describes_itself():
    with camera() as cam:
        model = cam.load("ssd_mobilenet_v2")
        assert larod.larodGetModelName(model) == "ssd_mobilenet_v2"
        assert larod.larodGetModelSize(model) == len(compiled("ssd_mobilenet_v2"))
        assert larod.larodGetModelAccess(model) == PRIVATE
        assert larod.larodGetModelDevice(model) is cam.device()
        assert larod.larodGetModelChip(model) == larod.LAROD_CHIP_TFLITE_ARTPEC8DLPU
        assert (larod.larodGetModelNumInputs(model), larod.larodGetModelNumOutputs(model)) == (1, 4)
        assert larod.larodGetModelInputByteSizes(model, None) == [300 * 300 * 3]
        assert len(larod.larodGetModelOutputByteSizes(model, count := Ref())) == count.value == 4
        fails(larod.larodGetModelChip, cam.load(device="axis-a8-dlpu-native"), code=-9)


def test_all_see_a_private_model_but_only_its_creator_uses_it():
    with camera() as cam:
        assert (larod.larodGetModels(cam.conn, count := Ref()), count.value) == ([None], 0)
        other = connect()
        private, public = (cam.load(access=access, conn=other) for access in (PRIVATE, PUBLIC))
        seen = larod.larodGetModel(cam.conn, larod.larodGetModelId(private))
        fails(larod.larodDeleteModel, cam.conn, seen, code=larod.LAROD_ERROR_PERMISSION)
        fails(larod.larodRunJob, cam.conn, cam.request(seen, cam.own(seen)), code=-5)

        larod.larodDisconnect(Ref(other))
        models = larod.larodGetModels(cam.conn, count)
        assert [larod.larodGetModelId(x) for x in models] == [larod.larodGetModelId(public)]
        fails(larod.larodGetModel, cam.conn, larod.larodGetModelId(private), code=-4)
        request = cam.request(models[0])
        larod.larodDestroyModels(ref := Ref(models), count.value)
        assert ref.value is None
        fails(larod.larodGetModelName, models[0], saying="destroyed")
        assert larod.larodRunJob(cam.conn, request)  # a handle's end is not the model's
        assert larod.larodDeleteModel(cam.conn, public)
        fails(larod.larodDeleteModel, cam.conn, public, code=larod.LAROD_ERROR_MODEL_NOT_FOUND)
        fails(larod.larodRunJob, cam.conn, request, code=larod.LAROD_ERROR_MODEL_NOT_FOUND)
        larod.larodDestroyModel(ref := Ref(public))
        assert ref.value is None


def test_versions_1_and_2_choose_a_chip():
    with camera() as cam:
        fd = cam.file(compiled("mobilenet_v2"))
        assert larod.larodListChips(cam.conn, chips := Ref(), count := Ref())
        assert (sorted(chips.value), count.value) == ([2, 10, 11, 12, 13], 5)
        assert out(larod.larodGetChipType, cam.conn) == larod.LAROD_CHIP_TFLITE_CPU
        assert larod.larodSetChip(cam.conn, 12)
        assert out(larod.larodGetChipId, cam.conn) == chips.value.index(12)
        fails(larod.larodSetChip, cam.conn, larod.LAROD_CHIP_TPU, code=-9)
        fails(larod.larodSetChipId, cam.conn, 5, code=-9)
        fails(larod.larodLoadModel, cam.conn, fd, larod.LAROD_CHIP_TPU, PRIVATE, "", None, code=-9)
        models = [
            larod.larodLoadModel(cam.conn, fd, PRIVATE, "version 1"),
            larod.larodLoadModel(cam.conn, fd, larod.LAROD_CHIP_TFLITE_CPU, PRIVATE, "2", None),
        ]
        assert larod.larodSetChipId(cam.conn, 0)
        loaded = cam.bed.queue()

        def callback(model, data, error):
            loaded.put((model, data, error))

        forms = [(PRIVATE, "1"), (12, PRIVATE, "2", None), (cam.device(), PRIVATE, "3", None)]
        for form in forms:
            assert larod.larodLoadModelAsync(cam.conn, fd, *form, callback, form)
            model, data, error = loaded.get()
            assert (data, error) == (form, None)
            models.append(model)
        assert [larod.larodGetModelChip(model) for model in models] == [12, 2, 2, 12, 12]


def test_what_cannot_be_loaded_says_why(tmp_path):
    with camera(set={"memory.capacity": "50 MB"}) as cam, (tmp_path / "w").open("wb") as closed:

        def refused(fd, code, saying, access=PRIVATE, device=DLPU, given=None):
            arguments = cam.conn, fd, cam.device(device), access, "net", given
            fails(larod.larodLoadModel, *arguments, code=code, saying=saying)

        good = compiled("mobilenet_v2")
        refused(-1, -3, "needs a model file")
        refused(closed.fileno(), -3, "cannot be read")
        refused(cam.file(good), -10, "access is 0", access=0)
        refused(cam.file(b"VPMN" * 99), -2, "vendor's compiler")
        refused(cam.file(good[:-9]), -2, "damaged")
        refused(cam.file(cyclebed.compile("resnet18", on="inf2.xlarge")), -2, "neuron family")
        refused(cam.file(compiled("vgg11")), -2, "of host memory")
        refused(-1, -2, "image.input.format", device="cpu-proc", given=params())


def test_the_first_load_compiles_and_the_cache_drops_old_files():
    with camera(set={"larod.cache_files": 2}) as cam:
        order = [
            "mobilenet_v2",
            "mobilenet_v2",
            "mobilenet_v1",
            "yolov5n",
            "yolov5n",
            "mobilenet_v2",
        ]
        seconds = [cam.seconds(cam.load, name) for name in order]
        assert [each > 5 for each in seconds] == [True, False, True, True, False, True]
        assert seconds[0] == pytest.approx(25.5, rel=0.01)  # as in Axis's log
        assert cam.seconds(cam.load, "resnet18", "cpu-tflite") < 1


def test_a_misspelt_parameter_is_reported():
    with camera() as cam:
        cam.load(conversion(*SMALL, image_input_rowpitch=16), "cpu-proc")
    assert "Did you mean 'image.input.row-pitch'" in cam.bed.result().summary["warnings"][0]


@pytest.mark.parametrize(
    ("machine", "device", "given", "saying"),
    [
        ("q1656", "cpu-proc", ("rgb-planar", (9, 8), "nv12", (8, 8)), "multiple of 2"),
        ("q1656", "cpu-proc", ("rgb-planar", (8, 8), "rgb-interleaved", (4, 4)), "crop or scale"),
        ("q1656", "cpu-proc", ("yuyv", (8, 8), "nv12", (8, 8)), "no image format 'yuyv'"),
        ("q1656", "axis-ace-proc", ("nv12", (16, 8), "rgb-interleaved", (8, 8)), "crop or scale"),
        ("q1656", "axis-ace-proc", ("nv12", (12, 8), "rgb-interleaved", (12, 8)), "multiple of 8"),
        ("q1656", "axis-ace-proc", ("nv12", (8, 2), "rgb-interleaved", (8, 2)), "at least 4"),
        ("q1656", "axis-ace-proc", ("nv12", (2048,) * 2, "rgb-interleaved", (2048,) * 2), "pixels"),
        ("q1656", "axis-ace-proc", SMALL, "cannot make nv12 of nv12"),
        ("q1656", "axis-a8-gpu-proc", ("nv12", (8, 8), "rgb-planar", (8, 8)), "cannot make"),
        ("m3085", "ambarella-cvflow-proc", ("nv12", (7, 8), "nv12", (8, 8)), "even"),
    ],
)
def test_preprocessing_keeps_to_the_published_limits(machine, device, given, saying):
    with camera(f"axis-{machine}") as cam:
        assert cam.load(conversion(*given), device) is None
        assert saying in cam.bed.last_failure.reason


def test_a_compiled_file_counts_as_large_as_the_weights_that_it_leaves_out():
    with camera(set={"larod.cache_size": "12 MB", "larod.load": "0 s"}) as cam:

        def compiles(name):
            return cam.seconds(cam.load, name) > 1

        read_s = cam.seconds(cam.load, "vgg16", "cpu-tflite")
        assert read_s == pytest.approx(138.4e6 / 1.5e9, rel=0.01)
        assert [compiles(name) for name in ("mobilenet_v2", "vgg16", "vgg16")] == [True] * 3
        assert not compiles("mobilenet_v2")  # what can never fit displaces nothing
        assert all(map(compiles, ("ssd_mobilenet_v2", "yolov5s", "mobilenet_v2")))


def test_stray_parameters_are_reported_in_the_same_order_in_every_run():
    with camera() as cam:
        strays = dict.fromkeys("abcdefgh", 1)
        cam.load(conversion("nv12", (8, 8), "nv12", (8, 8), **strays), "cpu-proc")
    assert [text.split("'")[1] for text in cam.bed.result().summary["warnings"]] == list(strays)


def test_a_bad_file_is_reported_to_the_callback_and_a_bad_descriptor_at_once():
    with camera() as cam:
        loaded = cam.bed.queue()
        rest = cam.device(), PRIVATE, "net", None, lambda *given: loaded.put(given), "data"
        assert larod.larodLoadModelAsync(cam.conn, cam.file(b"no model"), *rest)
        model, data, error = loaded.get()
        assert (model, data, error.code) == (None, "data", larod.LAROD_ERROR_LOAD_MODEL)
        fails(larod.larodLoadModelAsync, cam.conn, -1, *rest, code=larod.LAROD_ERROR_FD)


def test_a_disconnect_that_fails_still_frees_and_clears_the_connection():
    with camera() as cam:
        conn, ended = Ref(connect()), cam.bed.queue()
        rest = cam.device(), PRIVATE, "net", None, lambda *_: ended.put(larod.larodDisconnect(conn))
        assert larod.larodLoadModelAsync(conn.value, cam.file(b"no model"), *rest, None)
        assert (ended.get(), conn.value) == (False, None)  # a callback may not wait for the service
        assert out(larod.larodGetNumSessions, cam.conn) == 1
