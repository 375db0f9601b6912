"""Networks that were made for cameras also run on a NeuronCore."""

import pytest

import cyclebed


def latency_ms(model, **options):
    return cyclebed.profile(model, on="inf2.xlarge", **options).summary["latency_ms"]


@pytest.mark.parametrize("name", ["ssd_mobilenet_v2", "yolov5n"])
def test_a_detector_takes_longer_for_two_images_than_for_one(name):
    assert 0 < latency_ms(name) < latency_ms(name, batch=2)


def test_every_real_tflite_file_is_timed(shared_data):
    files = sorted((shared_data / "models").glob("*.tflite"))
    assert files
    assert all(latency_ms(file) > 0 for file in files)


def test_the_tflite_mobilenet_takes_about_as_long_as_the_built_in_one(shared_data):
    file = shared_data / "models" / "mobilenet_v2_1.0_224_quant.tflite"
    assert latency_ms(file) == pytest.approx(latency_ms("mobilenet_v2"), rel=0.2)
