"""Every usual way to wait takes simulated time, and none takes real time."""

import pytest

from tests.programs.building import SUPPORTED, compiled, run

pytestmark = SUPPORTED
WAYS = (
    "nanosleep sleep_until watch_the_clock join semaphore semaphore_timeout barrier condition "
    "condition_timeout yield pipe eventfd poll select epoll timerfd signal c11 openmp fork system "
    "socket"
)


@pytest.mark.parametrize("way", WAYS.split())
def test_five_milliseconds(way, waits, capfd):
    run(waits, way)
    run(waits, way)
    first, second = map(float, capfd.readouterr().out.split())
    assert first == second == pytest.approx(5, rel=0.01)


def test_the_standard_library_of_cpp(tmp_path, capfd):
    run(compiled("futures.cpp", tmp_path))
    assert float(capfd.readouterr().out) == pytest.approx(15, rel=0.01)
