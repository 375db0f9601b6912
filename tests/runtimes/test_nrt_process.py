"""The runtime's names, its life in a process, and who owns which core."""

import dataclasses
import inspect

import numpy as np
import pytest

from cyclebed import Ref, Testbed
from cyclebed.runtimes import nrt
from tests.runtimes.session import Loaded, bytes_used, init, out, tensor

SIGNATURES = """
nrt_init framework fw_version fal_version
nrt_close
nrt_load neff_bytes size vnc vnc_count model
nrt_unload model
nrt_execute model input_set output_set
nrt_execute_repeat model input_set output_set repeat_count
nrt_get_model_vnc_count model vnc_count
nrt_get_model_nc_count model vnc_count
nrt_get_model_tensor_info model tensor_info
nrt_free_model_tensor_info tensor_info
nrt_get_total_vnc_count vnc_count
nrt_get_total_nc_count vnc_count
nrt_get_visible_vnc_count vnc_count
nrt_get_visible_nc_count vnc_count
nrt_get_instance_info info instance_info_len
nrt_get_vnc_memory_stats vnc stats stats_size_in stats_size_out
nrt_get_version ver size
nrt_get_status_as_str status
nrt_host_device_id_get neuron_dev host_device_id
nrt_host_device_id_rid_map_get count host_did_to_rid_map
nrt_allocate_tensor_set result
nrt_destroy_tensor_set tensor_set
nrt_add_tensor_to_tensor_set tensor_set tensor_name tensor
nrt_get_tensor_from_tensor_set tensor_set tensor_name tensor
nrt_tensor_allocate tensor_placement vnc size name tensor
nrt_tensor_allocate_empty name tensor
nrt_tensor_allocate_slice tensor_source offset size name tensor_slice
nrt_tensor_attach_buffer tensor buffer size
nrt_tensor_free tensor
nrt_tensor_read tensor buf offset size
nrt_tensor_write tensor buf offset size
nrt_tensor_read_batch batches num_batches unsafe
nrt_tensor_write_batch batches num_batches unsafe
nrt_tensor_copy src src_offset dst dst_offset size
nrt_tensor_memset tensor offset value size
nrt_tensor_get_size tensor
nrt_tensor_get_va tensor
nrt_tensor_get_device_allocation_info tensor alloc_info
nrt_tensor_check_output_completion output_tensor timeout expected_completion_count
nrt_tensor_reset_output_completion output_tensor
nrta_execute_schedule model input output queue ret req_sequence
nrta_tensor_write tensor buf offset size queue ret req_sequence lnc_idx
nrta_tensor_read buf tensor offset size queue ret req_sequence lnc_idx
nrta_tensor_copy src src_offset dst dst_offset size queue ret req_sequence lnc_idx
nrta_is_completed seq is_completed
nrta_get_sequence lnc xu queue seq
nrta_event_register_seq_id_completion seq fd
nrta_event_register_xu_completion lnc xu queue fd
nrt_instance_info_t family size arch_name device_revision
nrt_tensor_batch_t tensor ops num_ops
nrt_tensor_batch_op_t offset size buffer
nrt_tensor_device_allocation_info_t physical_address size hbm_index
nrt_vnc_memory_stats_t bytes_used bytes_limit
nrt_cc_comm_t replica_group rank rank_n ctx_device_id ctx_device_count vnc
nrt_tensor_list_t tensors num_tensors
"""


@pytest.mark.parametrize("line", SIGNATURES.strip().splitlines())
def test_functions_and_structs_have_their_c_parameters(line):
    name, *parameters = line.split()
    assert name in nrt.__all__
    assert list(inspect.signature(getattr(nrt, name)).parameters) == parameters
    if name.endswith("_t"):
        assert not any(dataclasses.astuple(getattr(nrt, name)()))


def test_constants_have_their_c_values():
    assert (nrt.NRT_MAJOR_VERSION, nrt.NRT_MINOR_VERSION) == (2, 0)
    assert (nrt.NRT_RESOURCE, nrt.NRT_QUEUE_FULL, nrt.NRT_CLOSED) == (4, 7, 14)
    assert (nrt.NRT_DTYPE_INVALID, nrt.NRT_DTYPE_BFLOAT16, nrt.NRT_DTYPE_FP8_E5) == (0, 6, 15)
    assert (nrt.NRT_FRAMEWORK_TYPE_PRECHECK, nrt.NRT_OP_INVALID, nrt.NRT_CC_REDUCESCATTER) == (
        5,
        15,
        2,
    )
    assert (nrt.NRTA_XU_COMPUTE, nrt.NRTA_XU_TYPE_NUM, nrt.NRTA_SEQ_NUM_MAX) == (1, 3, 2**48 - 1)
    assert nrt.nrt_get_status_as_str(101) == "NRT_EXEC_UNIT_UNRECOVERABLE"


def test_calls_before_init_and_after_close():
    with Testbed("inf2.xlarge") as bed:
        assert nrt.nrt_allocate_tensor_set(Ref()) == nrt.NRT_UNINITIALIZED
        assert "nrt_init" in bed.last_failure.reason
        assert out(nrt.nrt_get_total_vnc_count) == out(nrt.nrt_get_visible_nc_count) == 2
        assert nrt.nrt_init(nrt.NRT_FRAMEWORK_TYPE_INVALID, "", "") == nrt.NRT_INVALID
        assert (init(), init()) == (nrt.NRT_SUCCESS, nrt.NRT_FAILURE)
        old = tensor(16)
        assert nrt.nrt_close() is None
        assert nrt.nrt_allocate_tensor_set(Ref()) == nrt.NRT_CLOSED
        assert nrt.nrta_is_completed(1, Ref()) == nrt.NRT_CLOSED
        assert init() == nrt.NRT_SUCCESS
        assert nrt.nrt_tensor_memset(old, 0, 0, 1) == nrt.NRT_INVALID_HANDLE


@pytest.mark.parametrize(
    ("machine", "env", "total", "visible"),
    [
        ("inf2.48xlarge", {}, 24, 24),
        ("trn1.32xlarge", {"NEURON_RT_NUM_CORES": 3}, 32, 3),
        ("trn1.32xlarge", {"NEURON_RT_NUM_CORES": 9, "NEURON_RT_VISIBLE_CORES": "0-2,7"}, 32, 4),
        ("trn2.48xlarge", {}, 64, 64),
        ("trn2.48xlarge", {"NEURON_LOGICAL_NC_CONFIG": "1"}, 128, 128),
    ],
)
def test_core_counts(machine, env, total, visible):
    with Testbed(machine, env=env):
        for _ in range(2):
            assert out(nrt.nrt_get_total_nc_count) == total
            assert out(nrt.nrt_get_visible_vnc_count) == visible
            init()


@pytest.mark.parametrize(
    "env",
    [
        {"NEURON_RT_VISIBLE_CORES": "2"},
        {"NEURON_RT_VISIBLE_CORES": "1-0"},
        {"NEURON_RT_NUM_CORES": "two"},
        {"NEURON_LOGICAL_NC_CONFIG": "2"},
        {"NEURON_RT_XU_COMPUTE_MAX_QUEUED_REQUESTS": "64"},
    ],
)
def test_a_bad_variable_is_named(env):
    with Testbed("inf2.xlarge", env=env) as bed:
        assert init() == nrt.NRT_INVALID
        assert next(iter(env)) in bed.last_failure.reason


def test_variables_without_effect_are_reported():
    env = {"NEURON_RT_VISIBLE_CORE": 0, "NEURON_RT_ASYNC_EXEC_MAX_INFLIGHT_REQUESTS": 4}
    with Testbed("inf2.xlarge", env=env) as bed:
        init()
    misspelt, removed = bed.result().summary["warnings"]
    assert "Did you mean 'NEURON_RT_VISIBLE_CORES'" in misspelt
    assert "removed" in removed


def test_a_core_belongs_to_one_process_until_that_ends():
    def hold(seconds):
        status = init()
        bed.sleep(seconds)
        return status

    with Testbed("inf2.xlarge") as bed:
        owner = bed.spawn_process(hold, 1, env={"NEURON_RT_VISIBLE_CORES": "0"})
        bed.sleep("10 ms")
        assert init() == nrt.NRT_FAILURE
        assert "held by process 1" in bed.last_failure.reason
        assert (
            bed.join(bed.spawn_process(hold, 0, env={"NEURON_RT_NUM_CORES": 2})) == nrt.NRT_FAILURE
        )
        assert (
            bed.join(bed.spawn_process(hold, 0, env={"NEURON_RT_NUM_CORES": 1})) == nrt.NRT_SUCCESS
        )
        assert bed.join(owner) == init() == nrt.NRT_SUCCESS


def test_a_process_that_ends_mid_execution_leaves_nothing_behind():
    def abandon():
        init()
        model = Loaded()
        for _ in range(5):
            model.schedule()
        bed.sleep("200 us")
        return tensor(15 * 2**30)

    with Testbed("inf2.xlarge") as bed:
        foreign = bed.join(bed.spawn_process(abandon))
        init()
        assert bytes_used() == 0
        assert nrt.nrt_tensor_get_size(tensor(16 * 2**30)) == 16 * 2**30
        assert nrt.nrt_tensor_memset(foreign, 0, 0, 1) == nrt.NRT_INVALID_HANDLE
        bed.sleep("1 s")
    summary = bed.result().summary
    assert summary["resources"]["machine/0/chip0/core0"]["utilization"] * bed.now < 200e-6


def test_visible_cores_are_renumbered_from_zero():
    with Testbed("inf2.24xlarge", env={"NEURON_RT_VISIBLE_CORES": "5"}) as bed:
        init()
        Loaded(vnc=0).execute()
    use = bed.result().utilization.query("kind == 'core' and utilization > 0")
    assert list(use.resource) == ["machine/0/chip2/core1"]


def test_what_the_machine_says_of_itself(bed):
    info, version, count, ids = nrt.nrt_instance_info_t(), nrt.nrt_version_t(), Ref(), []
    assert nrt.nrt_get_instance_info(info, 32) == nrt.nrt_get_version(version, 0) == nrt.NRT_SUCCESS
    assert (info.family, info.size) == (nrt.NRT_INSTANCE_INF2, nrt.NRT_INSTANCE_SIZE_1XL)
    assert version.rt_major == 2
    assert nrt.nrt_host_device_id_rid_map_get(count, ids) == nrt.NRT_SUCCESS
    assert (count.value, ids, out(nrt.nrt_host_device_id_get, 0)) == (1, [0], 0)
    assert nrt.nrt_host_device_id_get(1, Ref()) == nrt.NRT_INVALID


def test_only_a_wrong_python_type_raises(bed):
    made = Ref()
    assert nrt.nrt_tensor_allocate(0, np.int32(0), size=np.int64(8), name=None, tensor=made) == 0
    assert nrt.nrt_get_total_vnc_count(None) == nrt.NRT_INVALID
    with pytest.raises(TypeError, match=r"tensor must be Tensor or None, not Ref.*\.value"):
        nrt.nrt_tensor_get_size(made)
    with pytest.raises(TypeError, match="size must be int, not float"):
        nrt.nrt_tensor_memset(made.value, 0, 0, 8.0)
    with pytest.raises(TypeError, match="writable"):
        nrt.nrt_tensor_read(made.value, bytes(8), 0, 8)


def test_failures_are_logged_once_and_counted(bed, caplog):
    start = bed.now
    for _ in range(3):
        nrt.nrt_unload(None)
    summary = bed.result().summary
    assert bed.now > start
    assert summary["api_calls"]["nrt_unload"]["failed"] == summary["failed_calls"][0]["count"] == 3
    assert [record.getMessage().split(" at ")[0] for record in caplog.records] == [
        "nrt_unload gave NRT_INVALID"
    ]
