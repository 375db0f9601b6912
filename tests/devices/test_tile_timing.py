"""Times of kernels that can be worked out by hand, and four that AWS has measured."""

import numpy as np
import pytest

import cyclebed
from benchmarks.kernel_speed import MACHINE, MEASURED_MS, MOST_ERROR
from cyclebed import tile
from cyclebed.devices import catalog
from cyclebed.kernels import device_time_ps

START_US, SIGNAL_US = 1.3, 0.1
STALLS = ["data_us", "buffer_us", "latency_us", "turn_us"]


def move_us(run_bytes, share):
    """128 rows, at a share of 272 GB/s."""
    return 128 * run_bytes / (272e3 * share)


def instructions(kernel, on="trn1.2xlarge", **sizes):
    bare = {"core.access_cycles": 0}
    return cyclebed.profile(kernel, on=on, shapes=sizes, set=bare).instructions


def copy(width=2048, buffers=1, pieces=4):
    x, y = tile.input("x", (128, pieces * width)), tile.output("y", (128, pieces * width))
    room = tile.sbuf((128, buffers * width))
    for piece in range(pieces):
        buffer = room[:, piece % buffers * width :][:, :width]
        tile.dma(buffer, x[:, piece * width : (piece + 1) * width])
        tile.dma(y[:, piece * width : (piece + 1) * width], buffer)


@pytest.mark.parametrize(("width", "share"), [(128, 0.10), (512, 0.42), (2048, 0.97)])
def test_one_buffer_serialises_and_the_slice_sets_the_rate(width, share):
    each_us = START_US + move_us(2 * width, share)
    assert instructions(copy, width=width).end_us.max() == pytest.approx(8 * each_us)


def test_two_halves_of_a_buffer_overlap():
    # After the first start-up the engines never rest, as a start-up is shorter than a transfer.
    assert instructions(copy, width=16384, buffers=2, pieces=2).end_us.max() == pytest.approx(
        START_US + 4 * move_us(32768, 1)
    )


def test_a_stall_names_the_instruction_that_it_waited_for():
    load, store, reload = (row for _, row in instructions(copy).head(3).iterrows())
    each_us = START_US + move_us(4096, 0.97)
    assert list(load[STALLS]) == pytest.approx([0, 0, START_US, 0])
    assert list(store[STALLS]) == pytest.approx([each_us, 0, START_US, 0])
    assert list(reload[STALLS]) == pytest.approx([0, each_us, START_US, 0])
    line = copy.__code__.co_firstlineno + 5
    assert (store.waited_for, store.reason) == (0, f"data from line {line}")
    assert (reload.waited_for, reload.reason) == (1, f"a buffer used at line {line + 1}")


def test_a_start_up_names_what_it_followed():
    rows = instructions("matmul_kernels.py:tiled", m=128, k=384, n=512)
    last_load = rows[rows.stream == "load a"].iloc[-1]
    assert last_load.reason.startswith("start-up after line")
    assert last_load.start_us == pytest.approx(rows.end_us[last_load.waited_for] + START_US)


def test_stalls_and_work_fill_each_stream():
    rows = instructions("matmul_kernels.py:hoisted", m=256, k=512, n=1024)
    assert (rows[STALLS] >= 0).all(axis=None)
    for _, stream in rows.groupby("stream"):
        spent_us = stream[STALLS].sum().sum() + (stream.end_us - stream.start_us).sum()
        assert spent_us == pytest.approx(stream.end_us.max())


def test_a_write_waits_for_an_earlier_write_to_the_same_place():
    def kernel():
        x, y, buffer = (
            tile.input("x", (128, 2048)),
            tile.output("y", (1, 1)),
            tile.sbuf((128, 2048)),
        )
        tile.dma(buffer, x)
        tile.vector(buffer[:, :64], "copy", 0)
        tile.dma(y, buffer[0, 0])

    rows = instructions(kernel)
    assert rows.start_us[1] == pytest.approx(rows.end_us[0] + SIGNAL_US)


def test_a_load_waits_for_the_store_that_it_reads_back():
    def kernel():
        spill, y = tile.hbm("spill", (128, 64)), tile.output("y", (128, 64))
        first, second = tile.sbuf((128, 64)), tile.sbuf((128, 64))
        tile.vector(first, "copy", 1)
        tile.dma(spill, first)
        tile.dma(second, spill)
        tile.dma(y, second)

    rows = instructions(kernel)
    assert rows.start_us[2] == pytest.approx(rows.end_us[1] + START_US)


@pytest.mark.parametrize(
    ("issue", "dtype", "cycles", "ghz"),
    [
        (lambda out, x, p: tile.matmul(p, x[:, :128], x), "bf16", 512, 2.8),
        (lambda out, x, p: tile.matmul(p, x[:, :128], x), "fp32", 4 * 512, 2.8),
        (lambda out, x, p: tile.matmul(p[:, 0], x[:, :128], x[:, 0]), "bf16", 64, 2.8),
        (lambda out, x, p: tile.vector(out, "add", x, x), "bf16", 512, 1.12),
        (lambda out, x, p: tile.vector(out, "add", x, x), "fp32", 2 * 512, 1.12),
        (lambda out, x, p: tile.vector(out, "add", x, p), "fp32", 512, 1.12),
        (lambda out, x, p: tile.vector(out, "max", x, x[:, 0]), "fp32", 512, 1.12),
        (lambda out, x, p: tile.vector(out, "mul", x, 2), "fp32", 512, 1.12),
        (lambda out, x, p: tile.vector(out, "reciprocal", x), "bf16", 8 * 512, 1.12),
        (lambda out, x, p: tile.vector(out[:, 0], "row_sum", x), "bf16", 512 / 2, 1.12),
        (lambda out, x, p: tile.vector(out[:, 0], "row_sum", p), "bf16", 512, 1.12),
        (lambda out, x, p: tile.scalar(out, "exp", x, bias=x[:, 0]), "bf16", 512, 1.4),
    ],
)
def test_an_instruction_takes_its_published_cycles(issue, dtype, cycles, ghz):
    def kernel():
        x, out, p = (
            tile.sbuf((128, 512), dtype),
            tile.sbuf((128, 512), dtype),
            tile.psum((128, 512)),
        )
        tile.dma(x, tile.input("x", x.shape, dtype))
        tile.dma(tile.output("y", x.shape, dtype), x)
        tile.matmul(p, x[:, :128], x)
        issue(out, x, p)

    last = instructions(kernel).iloc[-1]
    assert last.end_us - last.start_us == pytest.approx(cycles / ghz / 1000, abs=1e-6)


def test_a_block_takes_as_long_as_its_tiles():
    def kernel():
        block = tile.sbuf((512, 2048))
        tile.dma(block, tile.input("x", block.shape))
        tile.dma(tile.output("y", (1, 1)), block[0, 0])

    assert instructions(kernel).end_us[0] == pytest.approx(START_US + 4 * move_us(4096, 0.97))


def test_the_four_products_come_out_as_measured():
    """One round or two of each outer loop stands for all: the benchmark runs the full size."""
    parts = {"m": (256, 16), "n": (1024, 8)}
    times_ms = []
    for name in MEASURED_MS:
        outer = "n" if name == "fully_blocked" else "m"
        size, rounds = parts[outer]
        time_ps = device_time_ps(
            f"matmul_kernels.py:{name}", catalog.load(MACHINE), **{outer: size}
        )
        times_ms.append(rounds * time_ps / 1e9)
    assert times_ms == pytest.approx(list(MEASURED_MS.values()), rel=MOST_ERROR)
    assert all(np.diff(times_ms) < 0)
