import struct
from pathlib import Path

import numpy as np
import pytest

from cyclebed import Ref, Testbed
from cyclebed.devices.neuron import artifact
from cyclebed.devices.neuron.options import Options
from cyclebed.runtimes import nrt
from tests.devices.networks import gemm
from tests.runtimes.session import Loaded, bytes_used, compiled, contents, init, load, out, tensor

MIB = 2**20
SQUARE = artifact.encode(gemm(1, 4, 4), Options())


def try_load(neff, vnc=0, vnc_count=-1):
    return nrt.nrt_load(neff, len(neff), vnc, vnc_count, Ref())


def test_a_model_describes_its_tensors(bed):
    model = load(compiled("distilbert-base-uncased", on="inf2.xlarge", batch=2, seq_len=16))
    info = out(nrt.nrt_get_model_tensor_info, model)
    assert [(t.name, t.usage, t.size, t.dtype, t.shape, t.ndim) for t in info.tensor_array] == [
        ("input_ids", 0, 256, nrt.NRT_DTYPE_INT64, [2, 16], 2),
        ("attention_mask", 0, 256, nrt.NRT_DTYPE_INT64, [2, 16], 2),
        ("last_hidden_state", 1, 98304, nrt.NRT_DTYPE_FLOAT32, [2, 16, 768], 3),
    ]
    assert (info.tensor_count, nrt.nrt_free_model_tensor_info(info)) == (3, nrt.NRT_SUCCESS)
    assert out(nrt.nrt_get_model_vnc_count, model) == out(nrt.nrt_get_model_nc_count, model) == 1


def test_a_vendors_neff_is_refused_with_the_way_forward(bed):
    neff = struct.pack("<QQQ", 2, 1024, 512).ljust(1024 + 257, b"\0") + b"ustar".ljust(255, b"\0")
    assert try_load(neff) == nrt.NRT_INVALID
    assert "no published timing" in bed.last_failure.reason
    assert "cyclebed.compile" in bed.last_failure.reason


def test_damaged_and_newer_artifacts(bed):
    assert try_load(SQUARE[:-1]) == try_load(SQUARE[:30] + b"?" + SQUARE[31:]) == nrt.NRT_INVALID
    assert "damaged" in bed.last_failure.reason
    assert try_load(SQUARE[:8] + b"\x02" + SQUARE[9:]) == nrt.NRT_UNSUPPORTED_NEFF_VERSION
    assert nrt.nrt_load(SQUARE, len(SQUARE) + 1, 0, -1, Ref()) == nrt.NRT_INVALID


def test_an_artifact_of_format_1_loads(bed):
    model = Loaded((Path(__file__).parent / "format1.neff").read_bytes())
    assert [info.shape for info in model.infos] == [[2, 3, 64, 64], [2, 1000]]
    assert model.execute() == nrt.NRT_SUCCESS


def test_cores_to_load_on(bed):
    load(SQUARE, vnc=-1)
    assert bytes_used(0) > bytes_used(1) == 0
    load(SQUARE, vnc=-1)
    assert bytes_used(0) == bytes_used(1)
    assert try_load(SQUARE, vnc=2) == try_load(SQUARE, vnc_count=2) == nrt.NRT_INVALID
    assert try_load(SQUARE, vnc_count=3) == nrt.NRT_LOAD_NOT_ENOUGH_NC


def test_the_logical_core_size_must_match():
    with Testbed("trn2.48xlarge") as bed:
        init()
        assert try_load(compiled("resnet18", on="trn2.48xlarge", lnc=1)) == nrt.NRT_INVALID
        assert "lnc=1" in bed.last_failure.reason
        assert Loaded(compiled("resnet18", on="trn2.48xlarge")).execute() == nrt.NRT_SUCCESS


def test_a_model_too_large_for_hbm_takes_nothing(bed):
    huge = artifact.encode(gemm(1, 100_000, 100_000), Options())
    assert try_load(huge) == nrt.NRT_RESOURCE
    assert "needs 18.6 GiB" in bed.last_failure.reason
    assert bytes_used() == 0


def test_each_copy_has_its_weights_and_the_core_its_code(bed):
    neff, weight_bytes = artifact.encode(gemm(1, 4096, 4096), Options()), 32 * MIB
    first = load(neff)
    assert bytes_used() == pytest.approx(weight_bytes + 96 * MIB, abs=MIB)
    second = load(neff)
    assert bytes_used() == pytest.approx(2 * weight_bytes + 96 * MIB, abs=MIB)
    assert nrt.nrt_unload(first) == nrt.nrt_unload(second) == nrt.NRT_SUCCESS
    assert (bytes_used(), nrt.nrt_unload(first)) == (0, nrt.NRT_INVALID_HANDLE)


def test_copies_can_share_their_weights():
    neff = artifact.encode(gemm(1, 4096, 4096), Options())
    with Testbed("inf2.xlarge", env={"NEURON_RT_MULTI_INSTANCE_SHARED_WEIGHTS": "TRUE"}):
        init()
        for model in [load(neff) for _ in range(3)]:
            assert bytes_used() == pytest.approx((32 + 96) * MIB, abs=MIB)
            nrt.nrt_unload(model)
        assert bytes_used() == 0


@pytest.mark.parametrize(
    ("env", "page_mib"),
    [
        ({}, 64),
        ({"NEURON_RT_CONTIGUOUS_SCRATCHPAD": 0}, 512),
        ({"NEURON_RT_CONTIGUOUS_SCRATCHPAD": 0, "NEURON_SCRATCHPAD_PAGE_SIZE": 1024}, 1024),
    ],
)
def test_the_scratchpad_is_the_largest_need_in_whole_pages(env, page_mib):
    spills = compiled("resnet18", on="inf2.xlarge", batch=8)
    with Testbed("inf2.xlarge", env=env):
        init()
        load(spills)
        one = bytes_used()
        load(spills)
        assert one - (bytes_used() - one) == (96 + page_mib) * MIB


def test_validating_the_hash_adds_half_to_the_load(bed):
    def load_seconds():
        start = bed.now
        load(SQUARE)
        return bed.now - start

    plain = load_seconds()
    bed.environ["NEURON_RT_VALIDATE_HASH"] = "1"
    assert load_seconds() == pytest.approx(1.5 * plain, rel=0.001)


def test_wrong_tensors_are_invalid(bed):
    model, empty = Loaded(SQUARE), out(nrt.nrt_allocate_tensor_set)
    nrt.nrt_add_tensor_to_tensor_set(empty, "X", model.tensors["x"])
    assert nrt.nrt_execute(model.model, empty, model.outputs) == nrt.NRT_INVALID
    assert "lacks 'x'" in bed.last_failure.reason
    nrt.nrt_add_tensor_to_tensor_set(model.inputs, "x", short := tensor(12))
    assert model.execute() == nrt.NRT_INVALID
    assert "has 12 bytes" in bed.last_failure.reason
    nrt.nrt_tensor_free(Ref(short))
    assert model.execute() == nrt.NRT_INVALID_HANDLE


def test_outputs_are_zeros_or_what_the_user_supplies(bed):
    model = Loaded(SQUARE)
    nrt.nrt_tensor_write(model.tensors["x"], np.arange(4, dtype=np.float32), 0, 16)
    nrt.nrt_tensor_memset(model.tensors["y"], 0, 1, 16)
    model.execute()
    assert contents(model.tensors["y"]) == bytes(16)

    bed.set_outputs(model.model, lambda inputs: {"y": inputs["x"] * 2})
    assert nrt.nrt_execute_repeat(model.model, model.inputs, model.outputs, 3) == nrt.NRT_SUCCESS
    assert list(np.frombuffer(contents(model.tensors["y"]), np.float32)) == [0, 8, 16, 24]
    bed.set_outputs(model.model, lambda inputs: np.nan)
    assert model.execute() == nrt.NRT_EXEC_COMPLETED_WITH_NUM_ERR


def test_only_a_model_that_can_feed_itself_repeats(bed):
    model = Loaded()
    assert nrt.nrt_execute_repeat(model.model, model.inputs, model.outputs, 2) == nrt.NRT_INVALID


def elapsed(bed, *bodies):
    start = bed.now
    for thread in [bed.spawn(body) for body in bodies]:
        bed.join(thread)
    return bed.now - start


def test_a_core_runs_one_model_at_a_time_and_launches_overlap(bed):
    first, second, elsewhere = Loaded(), Loaded(), Loaded(vnc=1)
    alone = elapsed(bed, first.execute)
    assert elapsed(bed, first.execute, elsewhere.execute) == pytest.approx(alone)
    two = elapsed(bed, first.execute, second.execute)
    assert 1.5 * alone < two < 2 * alone
    assert elapsed(bed, *[first.execute] * 20) == pytest.approx(
        alone + 19 * (two - alone), rel=1e-3
    )


def test_host_tensors_cross_the_link_in_each_execution(bed):
    near, far = Loaded(), Loaded(placement=nrt.NRT_TENSOR_PLACEMENT_HOST)
    assert elapsed(bed, far.execute) == pytest.approx(elapsed(bed, near.call), rel=0.01)


def test_waiting_for_an_output(bed):
    model = Loaded()
    logits = model.tensors["logits"]
    model.schedule(), model.schedule()
    assert nrt.nrt_tensor_check_output_completion(logits, 10, 1) == nrt.NRT_TIMEOUT
    assert nrt.nrt_tensor_check_output_completion(logits, -1, 2) == nrt.NRT_SUCCESS
    assert nrt.nrt_tensor_reset_output_completion(logits) == nrt.NRT_SUCCESS
    assert nrt.nrt_tensor_check_output_completion(logits, 0, 1) == nrt.NRT_TIMEOUT
    assert nrt.nrt_tensor_check_output_completion(None, 0, 1) == nrt.NRT_INVALID


def test_a_fault_in_the_users_function_reaches_the_caller_and_wedges_nothing(bed):
    model = Loaded(SQUARE)
    bed.set_outputs(model.model, lambda inputs: inputs["absent"])
    with pytest.raises(KeyError):
        bed.join(bed.spawn(model.execute))
    bed.set_outputs(model.model, None)
    assert model.execute() == nrt.NRT_SUCCESS


def test_closing_waits_for_other_threads_calls_and_ends_their_waits(bed):
    watcher = bed.spawn(nrt.nrt_tensor_check_output_completion, tensor(4), -1, 1)
    loader = bed.spawn(try_load, SQUARE)
    bed.sleep("1 ms")
    nrt.nrt_close()
    assert not loader.alive
    assert (bed.join(loader), bed.join(watcher)) == (nrt.NRT_SUCCESS, nrt.NRT_CLOSED)
