import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cyclebed.sim.storage import Storage, as_bytes

MIB = 2**20
SIZE = 4 * MIB
near_a_chunk_edge = st.builds(lambda n, d: n * MIB // 2 + d, st.integers(0, 3), st.integers(0, 3))
steps = st.tuples(st.sampled_from([0, 7, "copy"]), *[near_a_chunk_edge] * 3)


@given(st.lists(steps, max_size=6))
def test_fills_and_overlapping_copies_act_as_on_a_plain_array(steps):
    storage, plain = Storage(SIZE), np.zeros(SIZE, np.uint8)
    storage.write(MIB - 100, memoryview(bytes(range(200))))
    plain[MIB - 100 : MIB + 100] = range(200)
    for what, offset, target, size in steps:
        if what == "copy":
            storage.copy_to(offset, storage, target, size)
            plain[target : target + size] = plain[offset : offset + size].copy()
        else:
            storage.fill(offset, size, what)
            plain[offset : offset + size] = what
    assert np.array_equal(storage.read(0, SIZE), plain)


def test_untouched_bytes_cost_no_memory():
    source, target = Storage(100 * 2**30), Storage(100 * 2**30)  # more than any test machine has
    source.write(99 * 2**30, memoryview(b"end"))
    source.copy_to(0, target, 0, source.size_bytes)
    assert bytes(target.read(99 * 2**30 - 1, 5)) == b"\0end\0"


def test_any_buffer_is_seen_as_flat_bytes():
    matrix = np.arange(6, dtype=np.uint16).reshape(2, 3)
    assert bytes(as_bytes(matrix)) == matrix.tobytes()
    assert bytes(as_bytes(matrix.T)) == matrix.T.tobytes()
    assert as_bytes(matrix.T).readonly
