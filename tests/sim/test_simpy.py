"""The model is SimPy's: processes share the clock, its servers and its links with callbacks."""

import ast
import inspect

import pytest
import simpy

import cyclebed
from cyclebed.sim import clock as clock_module
from cyclebed.sim.clock import Clock
from cyclebed.sim.link import Link
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.server import Server
from cyclebed.sim.units import SECOND


def test_the_private_parts_of_simpy_that_the_clock_relies_on():
    """If a new SimPy fails this test, `Clock` must be read again."""
    env = simpy.Environment()
    timeout = env.timeout(5, "value")
    assert env._queue == [(5, simpy.events.NORMAL, 0, timeout)]  # time, priority, id, event
    assert next(env._eid) == 1
    assert (timeout._ok, timeout._value) == (True, "value")
    assert env.event()._value is simpy.events.PENDING
    env._now = 3
    assert env.now == 3

    nodes = ast.walk(ast.parse(inspect.getsource(clock_module)))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)} | set(vars(Clock))
    private = {name for name in (*vars(env), *vars(timeout)) if name.startswith("_")}
    assert used & private == {"_queue", "_eid", "_now", "_ok", "_value"}


def ends_of(clock, *waits):
    ends = []

    def process(wait):
        yield wait()
        ends.append(clock.now)

    for wait in waits:
        clock.process(process(wait))
    clock.advance()
    return ends


def test_processes_take_turns_at_a_server():
    server = Server(Recorder(clock := Clock()), "s", "core", count=2)
    assert ends_of(clock, *[lambda: server.serve(10)] * 3) == [10, 10, 20]


def test_processes_share_a_link():
    link = Link(Recorder(clock := Clock()), "l", "hbm", 100)
    ends = ends_of(clock, lambda: link.carry(100), lambda: link.carry(300))
    assert ends == [2 * SECOND, 4 * SECOND]


def test_a_timeout_in_the_background_comes_first_and_keeps_no_run_going():
    clock, seen = Clock(), []
    clock.at(5, lambda: seen.append("callback"))
    for delay in (5, 9):
        clock.in_background(delay).callbacks.append(lambda _: seen.append(clock.now))
    clock.advance()
    assert seen == [5, "callback"]


@pytest.mark.parametrize(
    ("example", "duration", "processes"),
    [
        ("llama-on-trn2", "21 s", {"_serve"}),
        ("daily-peak-autoscaling", "10 h", {"_run", "_start_up"}),
        ("lose-a-machine", "26 s", {"hit_hardware", "_come_up"}),
    ],
)
def test_what_has_a_life_story_is_a_process(example, duration, processes, monkeypatch):
    started = set()

    def process(clock, generator):
        started.add(generator.__name__)
        return simpy.Process(clock, generator)

    monkeypatch.setattr(Clock, "process", process)
    slower = {"workloads.ranker.arrivals.rate": "10/s"} if example == "lose-a-machine" else {}
    cyclebed.run(example, set={"duration": duration} | slower)
    assert started == processes


def test_an_exception_in_a_process_ends_the_run_unless_another_waits_for_it():
    def fails():
        yield clock.timeout(1)
        raise KeyError("lost")

    def catches():
        with pytest.raises(KeyError):
            yield clock.process(fails())
        yield clock.timeout(1)
        yield clock.process(fails())

    (clock := Clock()).process(catches())
    with pytest.raises(KeyError, match="lost"):
        clock.advance()
    assert clock.now == 3
