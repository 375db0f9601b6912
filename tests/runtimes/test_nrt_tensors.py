import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed import Ref, Testbed
from cyclebed.runtimes import nrt
from tests.runtimes.session import bytes_used, contents, init, out, tensor

GIB = 2**30
HOST = {"vnc": -1, "placement": nrt.NRT_TENSOR_PLACEMENT_HOST}


@pytest.mark.parametrize(
    "where", [{}, HOST, {"vnc": -1, "placement": nrt.NRT_TENSOR_PLACEMENT_VIRTUAL}]
)
def test_what_is_written_can_be_read_back(bed, where):
    made = tensor(8, **where)
    assert nrt.nrt_tensor_write(made, b"abcdef", 2, 3) == nrt.NRT_SUCCESS
    assert nrt.nrt_tensor_memset(made, 6, ord("z"), 2) == nrt.NRT_SUCCESS
    assert contents(made) == b"\0\0abc\0zz"
    numbers = np.empty(2, np.uint16)
    nrt.nrt_tensor_read(made, numbers, 2, 4)
    assert numbers.tobytes() == b"abc\0"


@pytest.mark.parametrize(
    ("buffer", "offset", "size"), [(8, 1, 8), (8, -1, 1), (8, 0, -1), (2, 0, 4)]
)
def test_a_copy_out_of_range_is_invalid_and_changes_nothing(bed, buffer, offset, size):
    made = tensor(8)
    assert nrt.nrt_tensor_write(made, b"x" * buffer, offset, size) == nrt.NRT_INVALID
    assert nrt.nrt_tensor_read(made, bytearray(buffer), offset, size) == nrt.NRT_INVALID
    assert contents(made) == bytes(8)


def test_a_copy_takes_staging_plus_latency_plus_the_link():
    figures = {"pcie.bandwidth": "2 GB/s", "cpu.copy_bandwidth": "1 GB/s", "pcie.latency": "9 us"}
    with Testbed("inf2.xlarge", set=figures) as bed:
        init()
        made, data = tensor(10**6), bytearray(10**6)
        for copy in (nrt.nrt_tensor_write, nrt.nrt_tensor_read):
            start = bed.now
            copy(made, data, 0, len(data))
            assert bed.now - start == pytest.approx((1 + 1000 + 9 + 500) * 1e-6)
        start = bed.now
        for thread in [bed.spawn(nrt.nrt_tensor_write, made, data, 0, len(data)) for _ in "ab"]:
            bed.join(thread)
        assert bed.now - start == pytest.approx((1 + 1000 + 9 + 2 * 500) * 1e-6)


def test_copies_between_tensors_stay_on_one_core(bed):
    first, second, host = tensor(4), tensor(4), tensor(4, **HOST)
    nrt.nrt_tensor_write(first, b"abcd", 0, 4)
    assert nrt.nrt_tensor_copy(first, 1, second, 0, 3) == nrt.NRT_SUCCESS
    assert nrt.nrt_tensor_copy(second, 0, host, 2, 2) == nrt.NRT_SUCCESS
    assert (contents(second), contents(host)) == (b"bcd\0", b"\0\0bc")
    assert nrt.nrt_tensor_copy(first, 0, tensor(4, vnc=1), 0, 4) == nrt.NRT_INVALID


def test_batches_copy_all_or_nothing(bed):
    made, got = tensor(6), bytearray(2)

    def batch(*ops):
        return [
            nrt.nrt_tensor_batch_t(made, [nrt.nrt_tensor_batch_op_t(*op) for op in ops], len(ops))
        ]

    assert (
        nrt.nrt_tensor_write_batch(batch((0, 2, b"ab"), (4, 2, b"ef")), 1, False) == nrt.NRT_SUCCESS
    )
    assert (
        nrt.nrt_tensor_write_batch(batch((2, 2, b"cd"), (5, 2, b"!!")), 1, False) == nrt.NRT_INVALID
    )
    assert nrt.nrt_tensor_read_batch(batch((3, 2, got)), 1, True) == nrt.NRT_SUCCESS
    assert (contents(made), got) == (b"ab\0\0ef", b"\0e")


def test_each_core_has_its_own_16_gib(bed):
    first, refused = Ref(tensor(10 * GIB)), Ref()
    assert nrt.nrt_tensor_allocate(0, 0, 7 * GIB, "big", refused) == nrt.NRT_RESOURCE
    assert "needs 7 GiB of its HBM stack, which has 6 GiB free of 16 GiB" in bed.last_failure.reason
    assert refused.value is None
    tensor(16 * GIB, vnc=1)
    nrt.nrt_tensor_free(first)
    assert (first.value, bytes_used(0), bytes_used(1)) == (None, 0, 16 * GIB)


def test_neighbours_on_trn2_share_24_gib():
    with Testbed("trn2.48xlarge", env={"NEURON_LOGICAL_NC_CONFIG": 1}):
        init()
        tensor(20 * GIB, vnc=0)
        assert nrt.nrt_tensor_allocate(0, 1, 5 * GIB, None, Ref()) == nrt.NRT_RESOURCE
        info = nrt.nrt_tensor_device_allocation_info_t()
        assert nrt.nrt_tensor_get_device_allocation_info(tensor(24 * GIB, vnc=2), info) == 0
        assert (info.hbm_index, info.size) == (1, 24 * GIB)


@pytest.mark.parametrize(
    ("placement", "vnc", "size", "status"),
    [
        (nrt.NRT_TENSOR_PLACEMENT_HOST, -1, 4 * 2**20 + 1, nrt.NRT_RESOURCE),
        (nrt.NRT_TENSOR_PLACEMENT_DEVICE, -1, 8, nrt.NRT_INVALID),
        (nrt.NRT_TENSOR_PLACEMENT_DEVICE, 2, 8, nrt.NRT_INVALID),
        (nrt.NRT_TENSOR_PLACEMENT_DEVICE, 0, 0, nrt.NRT_INVALID),
        (3, 0, 8, nrt.NRT_INVALID),
    ],
)
def test_allocations_that_are_refused(bed, placement, vnc, size, status):
    assert nrt.nrt_tensor_allocate(placement, vnc, size, None, Ref()) == status


def test_a_freed_handle_is_invalid(bed):
    made = tensor(8, name="old")
    nrt.nrt_tensor_free(Ref(made))
    assert nrt.nrt_tensor_write(made, bytes(8), 0, 8) == nrt.NRT_INVALID_HANDLE
    assert "tensor 'old', which has been freed" in bed.last_failure.reason
    assert (nrt.nrt_tensor_get_size(made), nrt.nrt_tensor_get_va(made)) == (0, None)
    nrt.nrt_tensor_free(Ref(made))
    assert bytes_used() == 0


def test_a_slice_is_a_view_that_keeps_the_memory(bed):
    whole = tensor(8)
    part = out(nrt.nrt_tensor_allocate_slice, whole, 2, 4, "part")
    inner = out(nrt.nrt_tensor_allocate_slice, part, 1, 2, None)
    nrt.nrt_tensor_write(inner, b"xy", 0, 2)
    assert contents(whole) == b"\0\0\0xy\0\0\0"
    assert nrt.nrt_tensor_allocate_slice(part, 2, 3, None, Ref()) == nrt.NRT_INVALID
    for freed, left in ((whole, 8), (part, 8), (inner, 0)):
        nrt.nrt_tensor_free(Ref(freed))
        assert bytes_used() == left


def test_attached_buffers_and_addresses_are_the_real_bytes(bed):
    empty, mine = out(nrt.nrt_tensor_allocate_empty, "empty"), bytearray(b"mine")
    assert nrt.nrt_tensor_get_va(empty) is None
    assert nrt.nrt_tensor_write(empty, b"x", 0, 1) == nrt.NRT_INVALID
    owner = tensor(100)
    for made in (empty, owner):
        assert nrt.nrt_tensor_attach_buffer(made, mine, 4) == nrt.NRT_SUCCESS
    nrt.nrt_tensor_write(empty, b"w", 0, 1)
    nrt.nrt_tensor_get_va(owner)[3] = ord("d")
    assert (mine, contents(empty), bytes_used()) == (b"wind", b"wind", 0)


def test_a_set_maps_names_to_tensors(bed):
    tensors, first, second = Ref(out(nrt.nrt_allocate_tensor_set)), tensor(1), tensor(2)
    for made in (first, second):
        nrt.nrt_add_tensor_to_tensor_set(tensors.value, "x", made)
    handle = tensors.value
    assert out(nrt.nrt_get_tensor_from_tensor_set, handle, "x") is second
    assert nrt.nrt_get_tensor_from_tensor_set(handle, "y", Ref()) == nrt.NRT_INVALID
    nrt.nrt_destroy_tensor_set(tensors)
    assert (tensors.value, nrt.nrt_tensor_get_size(second)) == (None, 2)
    assert nrt.nrt_add_tensor_to_tensor_set(handle, "x", first) == nrt.NRT_INVALID_HANDLE


@given(st.lists(st.one_of(st.integers(1, 9 * GIB), st.none()), max_size=20))
def test_memory_in_use_is_the_sum_of_live_tensors(steps):
    with Testbed("inf2.xlarge"):
        init()
        live = []
        for size in steps:
            used = sum(size for size, _ in live)
            if size:
                status = nrt.nrt_tensor_allocate(0, 0, size, None, made := Ref())
                assert (status == nrt.NRT_SUCCESS) == (used + size <= 16 * GIB)
                live += [(size, made)] * (status == nrt.NRT_SUCCESS)
            elif live:
                nrt.nrt_tensor_free(live.pop(0)[1])
            assert bytes_used() == sum(size for size, _ in live)
