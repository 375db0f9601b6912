"""Compiled tile kernels under the Neuron runtime."""

import json
import zlib
from pathlib import Path

import pytest

import cyclebed
from cyclebed import InputError, Ref, Testbed
from cyclebed.devices import artifact, catalog
from cyclebed.devices.neuron.artifact import decode
from cyclebed.kernels import device_time_ps
from cyclebed.runtimes import nrt
from tests.runtimes.session import Loaded, init

KERNEL, SIZES = "matmul_kernels.py:tiled", {"m": 128, "k": 256, "n": 1024}
SAVED = (Path(__file__).parent / "format1-kernel.neff").read_bytes()


@pytest.mark.parametrize("machine", ["trn1.2xlarge", "trn2.48xlarge"])
@pytest.mark.parametrize("detail", ["tile", "request"])
def test_an_execution_takes_the_launch_and_the_device_time(machine, detail):
    spec, neff = catalog.load(machine), cyclebed.compile(KERNEL, on=machine, shapes=SIZES)
    with Testbed(machine, detail=detail) as bed:
        init()
        model, start_s = Loaded(neff), bed.now
        assert model.execute() == nrt.NRT_SUCCESS
        taken_ps = (bed.now - start_s) * 1e12 - spec["runtime.call"] - spec["runtime.launch"]
    assert taken_ps == pytest.approx(device_time_ps(KERNEL, spec, **SIZES), rel=1e-3)


def test_a_kernel_of_format_1_loads(bed):
    model = Loaded(SAVED)
    assert [(info.name, info.usage, info.size) for info in model.infos] == [
        ("a", nrt.NRT_TENSOR_USAGE_INPUT, 2 * 256 * 128),
        ("b", nrt.NRT_TENSOR_USAGE_INPUT, 2 * 256 * 1024),
        ("c", nrt.NRT_TENSOR_USAGE_OUTPUT, 2 * 128 * 1024),
    ]
    assert model.execute() == nrt.NRT_SUCCESS


def test_limits_are_checked_again_at_load():
    with Testbed("trn1.2xlarge", set={"sbuf.capacity": "256 KiB"}) as bed:
        init()
        assert nrt.nrt_load(SAVED, len(SAVED), 0, -1, Ref()) == nrt.NRT_INVALID
        assert bed.last_failure.reason.startswith("matmul_kernels.py, line ")
        assert "SBUF is full" in bed.last_failure.reason


@pytest.mark.parametrize(
    "damage",
    [
        lambda kernel: kernel.pop("order"),
        lambda kernel: kernel["order"].append(10**6),
        lambda kernel: kernel["arrays"][0].update(dtype="int3"),
        lambda kernel: kernel["arrays"][0].update(shape=[float("inf"), 1]),
        lambda kernel: kernel["steps"][0].update(unit="exec"),
        lambda kernel: kernel["steps"][0].update(operands=[]),
        lambda kernel: kernel["steps"][0].update(out=[0, 0, 10**6, 0, 1]),
    ],
)
def test_damage_under_a_right_checksum_is_an_input_error(damage):
    document = json.loads(zlib.decompress(SAVED[16:]))
    damage(document["kernel"])
    with pytest.raises(InputError, match="damaged"):
        decode(artifact.pack(document))


def test_bytes_cut_short_are_an_input_error():
    with pytest.raises(InputError, match="cut short"):
        decode(SAVED[:-1])
