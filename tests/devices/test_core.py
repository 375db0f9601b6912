"""Hand-written programs on one core, against AWS's published costs."""

import pytest

from cyclebed.devices import catalog
from cyclebed.devices.neuron.instructions import (
    Dma,
    Form,
    GpSimd,
    Matmul,
    Scalar,
    Transpose,
    Vector,
)
from cyclebed.devices.neuron.program import Buffer, Program, Space
from cyclebed.devices.neuron.solo import UNITS, run_alone

EMITTERS = {
    Matmul: "matmul",
    Transpose: "matmul",
    Vector: "vector",
    Scalar: "scalar",
    GpSimd: "gpsimd",
}
BARE = {"core.access_cycles": 0, "core.semaphore_latency": "0 ns"}


def sbuf():
    return Buffer(Space.SBUF)


def run(program, machine="inf2.xlarge", lnc=1, **figures):
    return run_alone(program, catalog.load(machine, BARE | figures), lnc)


def independent(*works):
    program = Program()
    for work in works:
        if isinstance(work, Dma):
            program.dma(work, (), sbuf(), 0)
        else:
            getattr(program, EMITTERS[type(work)])(work, (), sbuf())
    return program


def load(partition_bytes, partitions=128):
    return Dma(partitions * partition_bytes, partitions, partition_bytes, partition_bytes)


@pytest.mark.parametrize(
    ("machine", "work", "cycles", "ghz"),
    [
        ("inf2.xlarge", Matmul(128, 512, "bf16"), 512, 2.8),
        ("inf2.xlarge", Matmul(128, 1, "bf16"), 64, 2.8),
        ("inf2.xlarge", Matmul(128, 512, "fp32", passes=3), 3 * 4 * 512, 2.8),
        ("inf2.xlarge", Transpose(32, 128, "bf16"), 64, 2.8),
        ("inf2.xlarge", Transpose(128, 16, "bf16"), 128, 2.8),
        ("inf2.xlarge", Vector(Form.ONE_INPUT, 512, "bf16"), 512, 1.12),
        ("inf2.xlarge", Vector(Form.ONE_INPUT, 8, "fp32"), 64 + 100, 1.12),
        ("inf2.xlarge", Vector(Form.ARITHMETIC, 512, "fp32"), 1024, 1.12),
        ("inf2.xlarge", Vector(Form.ARITHMETIC, 512, "bf16"), 512, 1.12),
        ("inf2.xlarge", Vector(Form.TWO_INPUTS, 512, "bf16"), 1024, 1.12),
        ("inf2.xlarge", Vector(Form.TWO_INPUTS, 512, "fp32", psum=True), 512, 1.12),
        ("inf2.xlarge", Vector(Form.REDUCE, 512, "bf16"), 256, 1.12),
        ("inf2.xlarge", Vector(Form.SCAN, 512, "fp32"), 1024, 1.12),
        ("inf2.xlarge", Vector(Form.RECIPROCAL, 512, "fp32"), 4096, 1.12),
        ("inf2.xlarge", Scalar(512, "bf16", sums=True), 512 + 64, 1.4),
        ("inf2.xlarge", GpSimd(512), 150 + 512, 1.4),
        ("trn2.48xlarge", Vector(Form.ONE_INPUT, 512, "bf16"), 128, 0.96),
        ("trn2.48xlarge", Vector(Form.ONE_INPUT, 512, "bf16", psum=True), 256, 0.96),
        ("trainium3", Scalar(512, "bf16"), 256, 1.2),
        ("trainium3", Vector(Form.EXP, 512, "fp32"), 128, 1.2),
    ],
)
def test_instructions_cost_their_published_cycles(machine, work, cycles, ghz):
    assert run(independent(work), machine).duration_ps == pytest.approx(1000 * cycles / ghz, abs=3)


def test_an_instruction_that_reads_the_last_ones_result_pays_100_cycles():
    program, tile = Program(), sbuf()
    for _ in range(2):
        program.scalar(Scalar(700, "fp32"), (tile,), tile)
    assert run(program).duration_ps == pytest.approx(1000 * (700 + 800) / 1.4, abs=2)


def test_trn2_starts_a_burst_at_half_rate():
    twelve_us = Matmul(128, 480, "bf16", passes=60)
    assert run(independent(twelve_us), "trn2.48xlarge").duration_ps == pytest.approx(13.5e6, abs=10)


def test_one_dma_engine_moves_32_kib_as_measured_on_trn2():
    solo = run(independent(load(8192, partitions=4)), "trn2.48xlarge")
    assert solo.busy_ps()[UNITS.index("dma")] == pytest.approx(1416e3, rel=0.03)
    assert solo.rows["start"][0] == 1300e3


@pytest.mark.parametrize(
    ("run_bytes", "share"), [(32, 0.015), (256, 0.10), (1024, 0.42), (65536, 1)]
)
def test_short_runs_reach_their_share_of_272_gb_a_second(run_bytes, share):
    solo = run(independent(*[load(run_bytes)] * 4))
    assert solo.hbm_bytes / (solo.duration_ps - 1300e3) == pytest.approx(0.272 * share, rel=1e-3)


def test_two_cores_share_their_stack():
    program, figures = (
        independent(load(65536)),
        {"hbm.bandwidth": "1600 GB/s", "dma.startup": "0 ns"},
    )
    alone, paired = (run(program, "trn2.48xlarge", lnc, **figures) for lnc in (1, 2))
    assert alone.hbm_bytes / alone.duration_ps == pytest.approx(0.368)
    assert paired.hbm_bytes / paired.duration_ps == pytest.approx(0.200)


def test_dma_queues_take_turns():
    program = Program()
    for queue in (0, 0, 0, 1, 1, 1):
        program.dma(load(4096), (), sbuf(), queue)
    rows = run(program).rows
    assert list(rows["stream"][rows["start"].argsort()]) == [4, 5] * 3


@pytest.mark.parametrize(("queues", "second_share"), [((0, 0), 0.42), ((0, 1), 1)])
def test_short_runs_hide_behind_the_transfers_of_another_queue(queues, second_share):
    program = Program()
    for run_bytes, queue in zip((256, 1024), queues, strict=True):
        program.dma(load(run_bytes), (), sbuf(), queue)
    expected_ns = 1300 + 128 * (256 / 0.10 + 1024 / second_share) / 272
    assert run(program).duration_ps == pytest.approx(1000 * expected_ns, abs=2)


@pytest.mark.parametrize(
    ("machine", "take_turns"), [("inf2.xlarge", True), ("trn2.48xlarge", False)]
)
def test_vector_and_scalar_take_turns_on_psum_until_trn2(machine, take_turns):
    solo = run(
        independent(Vector(Form.ONE_INPUT, 512, "fp32", True), Scalar(512, "fp32", True)), machine
    )
    assert solo.duration_ps == (sum if take_turns else max)(solo.busy_ps())


def test_one_buffer_serialises_and_two_overlap():
    def duration_ps(count):
        program, buffers = Program(), [sbuf() for _ in range(count)]
        for step in range(20):
            program.dma(load(32768), (), buffers[step % count], 0)
            program.matmul(Matmul(128, 512, "bf16", passes=100), (buffers[step % count],), sbuf())
        return run(program).duration_ps

    load_ps, multiply_ps = 1.3e6 + 128 * 32768 / 0.272, 100 * 512 / 2.8e-3
    assert duration_ps(1) == pytest.approx(20 * (load_ps + multiply_ps), rel=1e-4)
    assert duration_ps(2) == pytest.approx(load_ps + 20 * multiply_ps, rel=1e-4)
