"""Threads, processes and the other services of `bed`."""

import os
import queue

import pytest

from cyclebed import Deadlock, InputError, Testbed


@pytest.fixture
def bed():
    with Testbed("inf2.xlarge") as bed:
        yield bed


def test_threads_wait_side_by_side(bed):
    def nap(duration):
        bed.sleep(duration)
        return bed.now

    threads = [bed.spawn(nap, duration) for duration in ("5 ms", 0.002)]
    assert [bed.join(thread) for thread in threads] == [0.005, 0.002]
    assert bed.now == 0.005


def test_work_queues_for_the_four_host_cores(bed):
    for thread in [bed.spawn(bed.work, "1 ms") for _ in range(6)]:
        bed.join(thread)
    assert bed.now == 0.002
    assert bed.result().summary["resources"]["machine/0/cpu"]["utilization"] == 6 / 8


def test_work_in_cycles_flops_and_bytes():
    figures = {"cpu.clock": "1 GHz", "cpu.flops_per_cycle": 10, "memory.bandwidth": "1 GB/s"}
    with Testbed("inf2.xlarge", set=figures) as bed:
        bed.work(cycles=1e6, flops=1e7)
        assert bed.now == pytest.approx(0.002)
        bed.work(cycles=3e6, bytes=1e6)  # the traffic hides under the computing
        assert bed.now == pytest.approx(0.005)
        for thread in [bed.spawn(bed.work, bytes=1e6) for _ in range(3)]:
            bed.join(thread)
        assert bed.now == pytest.approx(0.008)


def test_join_raises_the_threads_exception(bed):
    with pytest.raises(ZeroDivisionError):
        bed.join(bed.spawn(lambda: 1 / 0))


def test_an_exception_that_nobody_joined_is_raised_on_leaving():
    with pytest.raises(ZeroDivisionError), Testbed("inf2.xlarge") as bed:
        bed.sleep(bed.spawn(lambda: 1 / 0) and "1 ms")


def test_leaving_stops_the_other_threads_where_they_stand():
    events = []

    def forever():
        try:
            with bed.request("stuck"):
                bed.sleep("1 h")
        finally:
            events.append("unwound")
            bed.sleep("1 h")
            events.append("slept")

    with Testbed("inf2.xlarge") as bed:
        bed.spawn(forever)
        bed.sleep("1 ms")
    assert (events, bed.now) == (["unwound"], 0.001)
    assert bed.result().summary["workloads"]["stuck"]["in_flight"] == 1


def test_a_process_takes_its_threads_with_it(bed):
    ticks = []

    def tick():
        while True:
            bed.sleep("1 ms")
            ticks.append(dict(bed.environ))

    def main():
        bed.spawn(tick)
        bed.sleep("2.5 ms")

    bed.spawn_process(main, env={"ROLE": 7})
    bed.sleep("10 ms")
    assert ticks == [{"ROLE": "7"}] * 2
    assert not bed.environ


def test_a_bounded_queue_paces_its_producer(bed):
    line, times = bed.queue(maxsize=1), []

    def produce():
        for item in range(4):
            line.put(item)
            times.append(bed.now)

    bed.spawn(produce)
    assert [(bed.sleep(1), line.get())[1] for _ in range(4)] == [0, 1, 2, 3]
    assert times == [0, 1, 2, 3]
    with pytest.raises(queue.Empty):
        line.get(timeout="2 s")
    line.put("not lost to the getter that gave up")
    assert (bed.now, line.qsize()) == (6, 1)


def test_a_lock_goes_round_in_order(bed):
    lock, order = bed.lock(), []

    def twice(name):
        for _ in range(2):
            with lock:
                order.append(name)
                bed.sleep(1)

    for thread in [bed.spawn(twice, name) for name in "ab"]:
        bed.join(thread)
    assert (order, bed.now) == (list("abab"), 4)


def test_a_descriptor_that_another_thread_writes_wakes_its_watcher(bed):
    readable, writable = os.pipe()
    bed.spawn(lambda: (bed.sleep(3), os.write(writable, b"x"), bed.sleep(10)))
    assert (bed.wait_readable([readable], 1), bed.now) == ([], 1)
    assert (bed.wait_readable([readable]), bed.now) == ([readable], 3)
    os.close(readable)
    os.close(writable)


def test_simpy_processes_share_the_clock(bed):
    def process():
        yield bed.env.timeout(bed.ticks("5 ms"))
        return bed.env.now

    assert bed.join(bed.env.process(process())) == 5 * 10**9
    assert bed.now == 0.005


def test_a_deadlock_says_who_waits_for_what(bed):
    first, second = bed.lock(), bed.lock()

    def cross(mine, theirs):
        with mine:
            bed.sleep(1)
            theirs.acquire()

    threads = [bed.spawn(cross, first, second), bed.spawn(cross, second, first)]
    with pytest.raises(Deadlock) as report:
        bed.join(threads[0])
    assert str(report.value).splitlines() == [
        "Deadlock at 1 s: all threads wait, and nothing is due.",
        "  main (the first process) waits for thread cross-1 to end",
        "  cross-1 (the first process) waits for lock 2, held by cross-2",
        "  cross-2 (the first process) waits for lock 1, held by cross-1",
    ]


def test_the_time_limit_ends_an_endless_wait():
    with (
        pytest.raises(Deadlock, match="time limit of 1 s"),
        Testbed("inf2.xlarge", time_limit=1) as bed,
    ):
        bed.sleep("1 h")
    assert bed.now == 1


@pytest.mark.parametrize("in_main", [True, False])
def test_ctrl_c_gives_the_same_report(in_main):
    def interrupt():
        bed.sleep(1)
        raise KeyboardInterrupt

    def run():
        bed.spawn(bed.queue().get)
        return interrupt() if in_main else bed.join(bed.spawn(interrupt))

    with (
        pytest.raises(Deadlock, match=r"(?s)Interrupted at 1 s.*queue 1"),
        Testbed("inf2.xlarge") as bed,
    ):
        run()


def test_requests_are_measured_as_a_workload(bed):
    with bed.request("job"):
        bed.sleep("2 ms")
    with pytest.raises(KeyError), bed.request("job"):
        raise KeyError
    bed.request("job").reject()
    request = bed.request("job")
    bed.sleep("4 ms")
    request.done()
    job = bed.result().summary["workloads"]["job"]
    assert [job[key] for key in ("offered", "completed", "failed", "rejected")] == [4, 2, 1, 1]
    assert job["latency_ms"]["mean"] == 3
    with pytest.raises(RuntimeError, match="already ended"):
        request.done()


def test_mistakes_are_named(bed):
    with pytest.raises(InputError, match="no unit"):
        bed.sleep("5")
    with pytest.raises(InputError, match="at least 0"):
        bed.sleep(-1)
    with pytest.raises(RuntimeError, match=r"bed\.sleep"):
        bed.env.run()


def test_waiting_needs_a_host_thread():
    with pytest.raises(RuntimeError, match="inside `with Testbed"):
        Testbed("inf2.xlarge").sleep(1)


def test_memory_traffic_speeds_up_when_its_neighbours_end():
    with Testbed("inf2.xlarge", set={"memory.bandwidth": "50 GB/s"}) as bed:
        for thread in [bed.spawn(bed.work, bytes=gb * 1e9) for gb in (1, 1, 1, 3.9)]:
            bed.join(thread)
    assert bed.now == pytest.approx(0.138)
    busy_s = bed.result().summary["resources"]["machine/0/cpu"]["utilization"] * 4 * bed.now
    assert busy_s == pytest.approx(3 * 0.08 + 0.138, rel=1e-4)
