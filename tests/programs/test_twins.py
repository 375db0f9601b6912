"""Host code takes the same time in C as in Python, and the same every time."""

from pathlib import Path

import pytest

from cyclebed import Ref, Testbed, examples
from cyclebed.runtimes import nrt
from tests.programs.building import SOURCES, SUPPORTED, compiled, run
from tests.runtimes import camera
from tests.runtimes.session import Loaded, init, out, wait

pytestmark = SUPPORTED
ECHO = str(SOURCES / "echo.py")


def five_times(capfd, *command, **keys):
    """What it printed, and its summary."""
    runs = [(run(*command, **keys), capfd.readouterr().out) for _ in range(5)]
    assert runs == [runs[0]] * 5
    return runs[0][1].split(), runs[0][0]


def last_completed():
    return out(nrt.nrta_get_sequence, 0, nrt.NRTA_XU_COMPUTE, 0)


def fill_the_queue(bed, model):
    seq = Ref()
    while not nrt.nrta_execute_schedule(model.model, model.inputs, model.outputs, 0, Ref(), seq):
        pass
    wait(bed, seq.value)


def poll_the_sequence(bed, model):
    last = model.schedule()
    while last_completed() < last:
        bed.sleep("1 us")


def read_the_statuses(bed, model):
    wait(bed, [model.schedule(Ref()) for _ in range(8)][-1])


def count_the_pending(bed, model):
    for seq in [model.schedule() for _ in range(5)]:
        wait(bed, seq)
        last_completed()


def spin(bed, model):
    for _ in range(20):
        seq = model.schedule()
        while not out(nrt.nrta_is_completed, seq):
            pass


@pytest.mark.parametrize(
    ("twin", "requests"),
    [
        (fill_the_queue, 8),
        (poll_the_sequence, 1),
        (read_the_statuses, 8),
        (count_the_pending, 5),
        (spin, 20),
    ],
)
def test_the_asynchronous_examples(twin, requests, neuron, neff, capfd):
    (took_ms,), summary = five_times(capfd, neuron, twin.__name__, neff)
    with Testbed("inf2.xlarge") as bed:
        init()
        model, start = Loaded(), bed.now
        twin(bed, model)
        assert float(took_ms) == pytest.approx((bed.now - start) * 1e3, rel=0.01)
    assert summary["workloads"]["app"]["completed"] == requests


def test_a_loop_that_spins_and_then_sleeps_does_sleep(neuron, neff, capfd):
    run(neuron, "back_off", neff)
    assert float(capfd.readouterr().out) == pytest.approx(20 * 5, rel=0.05)


def test_retrying_on_a_full_queue_is_no_failure(neuron, neff):
    summary = run(neuron, "retry", neff)
    assert (summary["workloads"]["app"]["completed"], summary["failed_calls"]) == (20, [])
    assert summary["warnings"] == []


@pytest.mark.parametrize("case", ["eventfd", "bytes", "batch"])
def test_descriptors_and_bytes_cross(case, neuron, neff):
    assert run(neuron, case, neff, setup=ECHO)["workloads"]["app"]["completed"] == 1


def test_a_stray_handle_gets_the_runtimes_status(neuron, neff):
    assert "NRT_INVALID_HANDLE" in str(run(neuron, "stray_handle", neff)["failed_calls"])


@pytest.mark.parametrize("case", ["blocking", "callback"])
def test_larods_sequence(case, tmp_path, capfd):
    (file := tmp_path / "model").write_bytes(camera.compiled("mobilenet_v2"))
    program = compiled("camera.c", tmp_path, library="larod")
    times_ms, summary = five_times(capfd, program, case, file, on="axis-q1656", setup=ECHO)
    with camera.camera() as twin:
        job, loaded_s = twin.request(twin.load()), twin.bed.now
        jobs_s = sum(twin.job_seconds(job) for _ in range(10))
    assert [float(ms) / 1e3 for ms in times_ms] == pytest.approx([loaded_s, jobs_s], rel=0.01)
    assert summary["workloads"]["app"]["completed"] == 10
    assert summary["programs"][0]["setup_s"] == pytest.approx(loaded_s, rel=0.01)


def test_the_threaded_server(tmp_path, neff, capfd):
    server = compiled(Path(examples.__file__).with_name("threaded_server.c"), tmp_path)
    words, summary = five_times(capfd, server, neff, 40)
    with Testbed("inf2.xlarge") as bed:
        init()
        models, waiting = [Loaded(vnc=core) for core in (0, 1)], bed.queue()

        def serve(model):
            while waiting.get():
                model.call()

        workers, start = [bed.spawn(serve, model) for model in models], bed.now
        for _ in range(40):
            waiting.put(True)
            bed.sleep("100 us")
        for _ in workers:
            waiting.put(False)
        for worker in workers:
            bed.join(worker)
        assert float(words[-2]) == pytest.approx((bed.now - start) * 1e3, rel=0.01)
    assert summary["workloads"]["app"]["completed"] == 40
