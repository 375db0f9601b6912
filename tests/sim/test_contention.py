"""Servers, links and meters, against arithmetic that can be done by hand."""

from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed.sim.link import Link
from cyclebed.sim.meter import bin_width_ps
from cyclebed.sim.server import Server
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import SECOND


def transfer_all(transfers, bytes_per_s=100):
    """When each of (start in s, bytes, its own limit) ends, in s, and the link."""
    sim, ends = Simulation(0), {}
    link = Link(sim.recorder, "link", "link", bytes_per_s)
    for index, (start_s, size_bytes, limit) in enumerate(transfers):

        def done(index=index):
            ends[index] = sim.clock.now / SECOND

        sim.clock.at(start_s * SECOND, partial(link.transfer, size_bytes, done, limit))
    sim.scheduler.run()
    return [ends[index] for index in range(len(transfers))], link


def test_a_link_is_shared_equally_while_transfers_overlap():
    ends, link = transfer_all([(0, 300, 1000), (1, 100, 1000)])
    assert ends == pytest.approx([4, 3])
    assert link.meter.utilization() == pytest.approx(1)


def test_what_a_limited_transfer_cannot_use_goes_to_the_others():
    ends, _ = transfer_all([(0, 100, 10), (0, 450, 1000), (0, 450, 1000)])
    assert ends == pytest.approx([10, 10, 10])


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 900), st.integers(5, 200)), min_size=1))
def test_a_link_carries_every_byte_and_no_faster_than_it_can(transfers):
    ends, link = transfer_all(transfers)
    for (start_s, size_bytes, limit), end_s in zip(transfers, ends, strict=True):
        assert end_s - start_s >= size_bytes / min(limit, 100) - 1e-9
    assert link.meter.total() == pytest.approx(sum(size for _, size, _ in transfers))
    assert link.meter.utilization() <= 1 + 1e-9


def test_an_aborted_transfer_frees_its_share():
    sim, ends = Simulation(0), []
    link = Link(sim.recorder, "link", "link", 100)
    doomed = link.transfer(1000, lambda: ends.append("doomed"))
    link.transfer(150, lambda: ends.append(sim.clock.now))
    sim.clock.at(SECOND, lambda: link.abort(doomed))
    sim.scheduler.run()
    assert ends == [2 * SECOND]


def test_a_server_takes_jobs_in_order_on_its_first_free_unit():
    server = Server(Simulation(0).recorder, "cpu", "cpu", count=2)
    assert [server.reserve(length) for length in (10, 4, 3, 5)] == [10, 4, 7, 12]
    assert server.reserve(1, not_before=20) == 21


def test_utilization_leaves_out_the_warm_up_and_the_future():
    sim = Simulation(0, warmup_ps=100)
    server = Server(sim.recorder, "cpu", "cpu")
    server.reserve(150)
    server.reserve(1000, not_before=250)
    for now, busy in ((200, 50), (300, 100), (1300, 1050)):
        sim.scheduler.run(now)
        sim.recorder.settle()
        assert server.meter.utilization() == pytest.approx(busy / (now - 100))


def test_a_long_history_keeps_its_total_and_its_shape():
    sim = Simulation(0)
    tally = sim.recorder.tally()
    for step in range(5000):
        sim.clock.now = step * 1000
        tally.add(step * 1000, step * 1000 + 1000, 1 if step < 2500 else 3)
    sim.clock.now = 5_000_000
    per_step = tally.binned() * 1000 / bin_width_ps(sim.clock.now)
    assert tally.total() == pytest.approx(10_000) == tally.binned().sum()
    assert (per_step[10], per_step[140], per_step[-1]) == pytest.approx((1, 3, 0))


def test_a_cancelled_timer_does_not_move_the_clock():
    sim = Simulation(0)
    sim.clock.at(5, lambda: None)
    sim.clock.cancel(sim.clock.at(50, lambda: pytest.fail("fired")))
    sim.scheduler.run()
    assert sim.clock.now == 5


def test_a_stream_depends_only_on_its_seed_and_name():
    def first(seed, *names):
        streams = Simulation(seed).streams
        return [next(streams.exponential(name, 1e9)) for name in names]

    assert first(1, "a", "b") == first(1, "b", "a")[::-1]
    assert len({*first(1, "a", "b"), *first(2, "a")}) == 3


@given(
    st.lists(st.tuples(st.integers(0, 3000), st.integers(-2000, 500), st.integers(1, 900))),
    st.integers(0, 9000),
)
def test_a_tally_counts_what_lies_between_the_warm_up_and_now(entries, warmup_ps):
    sim, intervals = Simulation(0, warmup_ps), []
    tally = sim.recorder.tally()
    for wait, offset, length in entries * 3:
        sim.clock.now += wait
        start = max(0, sim.clock.now + offset)
        intervals.append((start, start + length))
        tally.add(start, start + length, length)
    now = sim.clock.now
    expected = sum(max(0, min(end, now) - max(start, warmup_ps)) for start, end in intervals)
    assert tally.total() == pytest.approx(expected, abs=1e-6)
