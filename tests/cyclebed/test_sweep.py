"""`sweep`, in local processes and on a real Dask cluster."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed.reports.analysis import frontier, tidy
from cyclebed.scenario import load
from cyclebed.studies import progress
from cyclebed.studies.executors import cluster, executor
from cyclebed.studies.executors.inputs import Inputs
from cyclebed.studies.executors.processes import Processes

QUEUE = """
duration = "1 s"
machines.m = { type = "inf2.xlarge", price = "1/h" }
[workloads.w]
kind = "inference"
model = { service_time = "10 ms" }
arrivals = { kind = "fixed", rate = "300/s" }
slo = { p99 = "50 ms" }
"""

SCRIPT = """
import os, signal
from pathlib import Path
import helper

def main(bed, n):
    if n == 0:
        os._exit(7)
    if n == 2 and (mark := os.environ.get("KILL_WORKER_ONCE")) and not Path(mark).exists():
        Path(mark).touch()
        os.kill(os.getppid(), signal.SIGKILL)
        signal.pause()
    print("a script may print")
    helper.calls += 1
    with bed.request("nap"):
        bed.sleep(n * helper.calls * helper.PAUSE_S)
"""


def test_a_grid_over_a_queue(cli):
    Path("queue.toml").write_text(QUEUE)
    done = cli("sweep", "queue.toml", "--vary", "count=0,1,2,3", "--jobs", "1", "--json")
    refused, short, enough, spare = json.loads(done.out)["rows"]
    assert (refused["status"], "at least 1" in refused["error"]) == ("error", True)
    # A machine has two cores, so it serves 200 a second.
    assert (short["status"], short["slo_met"]) == ("overloaded", False)
    assert short["throughput_per_s"] == pytest.approx(200, rel=0.02)
    assert enough["latency_p99_ms"] == spare["latency_p99_ms"] == 10
    assert enough["busiest_utilization"] >= 0.74
    assert [row["on_frontier"] for row in (short, enough, spare)] == [False, True, False]
    (report,) = Path("runs").glob("*/report.html")
    assert "The cheapest is count = 2" in report.read_text()


def test_an_interrupted_sweep_resumes_by_itself(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("queue.toml").write_text(QUEUE)
    command = ("sweep", "queue.toml", "--vary", "count=2,3", "--jobs", "1")
    with monkeypatch.context() as patch:
        patch.setattr(progress.Progress, "advance", interrupt)
        assert "resumes" in cli(*command).err
    done = cli(*command)
    assert "Reusing 1 of 2 points" in done.err
    assert "met at 2 of 2 points" in done.out
    assert len(list(Path("runs").iterdir())) == 1


@pytest.fixture
def project(tmp_path):
    """A scenario that names files of several kinds."""
    files = {
        "base.toml": 'extends = "inf2.xlarge"\nprice = "3/h"',
        "parts/mine.toml": f'extends = "{tmp_path}/project/base.toml"',
        "parts/nap.py": SCRIPT,
        "parts/helper.py": "from pathlib import Path\ncalls = 0\n"
        'PAUSE_S = float(Path(__file__).with_name("pause.txt").read_text())',
        "parts/pause.txt": "0.001",
        "parts/unrelated.py": "",
        "log.csv": "time_s\n0\n0.01\n0.02\n",
        "tiny/config.json": json.dumps(
            {"model_type": "bert", "hidden_size": 128, "num_hidden_layers": 1, "vocab_size": 99}
            | {"num_attention_heads": 2, "intermediate_size": 128}
        ),
        "s/s.toml": """
            machines.m.type = "../parts/mine.toml"
            workloads.s = { kind = "script", file = "../parts/nap.py", params = { n = 1 } }
            [workloads.w]
            kind = "inference"
            model = "../tiny"
            arrivals = { kind = "trace", file = "../log.csv" }
        """,
    }
    for name, text in files.items():
        (file := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("name", "matters"),
    [
        *((name, True) for name in ("parts/helper.py", "parts/pause.txt", "log.csv", "base.toml")),
        ("tiny/config.json", True),
        ("parts/unrelated.py", False),
    ],
)
def test_a_point_is_reused_only_while_its_files_are_unchanged(project, name, matters):
    before = Inputs().job(load(project / "s/s.toml"), dict).key
    (project / name).write_text((project / name).read_text().replace("3/h", "4/h") + "\n")
    assert (Inputs().job(load(project / "s/s.toml"), dict).key != before) == matters


@pytest.fixture
def dask(tmp_path):
    """A scheduler's address, and its two workers."""
    distributed = pytest.importorskip("distributed")
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", protocol="tcp", dashboard_address=None,
        scheduler_kwargs=quiet,
    ) as scheduler:  # fmt: skip
        (home := tmp_path / "elsewhere").mkdir()
        command = [
            sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address,
            "--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard",
            "--dashboard-address=127.0.0.1:0", f"--local-directory={home}",
        ]  # fmt: skip
        environment = os.environ | {
            "KILL_WORKER_ONCE": str(home / "killed"),
            "PYTHONPATH": str(Path(cyclebed.__file__).parents[1]),
        }
        workers = [subprocess.Popen(command, cwd=home, env=environment) for _ in range(2)]
        try:
            scheduler.wait_for_workers(2, timeout=120)
            yield scheduler.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_without_our_files_loses_a_worker_and_no_point(project, dask, monkeypatch):
    address, workers = dask
    scenario, vary = project / "s/s.toml", {"n": [0, 1, 2]}
    here = cyclebed.sweep(scenario, vary=vary)
    crashed, *rows = here.summary["rows"]
    assert "exit status 7" in crashed["error"]
    # No point sees what the one before left in `helper`.
    assert [row["latency_mean_ms"] for row in rows if row["workload"] == "nap"] == [1, 2]
    assert [row["completed"] for row in rows if row["workload"] == "w"] == [3, 3]
    assert {row["cost_per_hour"] for row in rows} == {3}

    def hide_files_and_connect(address, connect=cluster._connect):
        project.rename(project.with_name("hidden"))
        return connect(address)

    monkeypatch.setattr(cluster, "_connect", hide_files_and_connect)
    there = cyclebed.sweep(scenario, vary=vary, scheduler=address)
    assert there.to_json() == here.to_json()
    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]


def test_a_scheduler_that_cannot_be_used_is_bad_input(cli, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "PATIENCE_S", 0.1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        command = ("sweep", "bert-on-inf2", "--vary", "count=1", "--scheduler", address)
        assert "No Dask scheduler answers" in cli(*command).err
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "cyclebed[cluster]" in cli(*command).err


def test_a_point_that_sheds_load_is_not_called_ok():
    changes = {"workloads.ranker.model": {"service_time": "20 ms"}, "duration": "2 s"}
    result = cyclebed.run("bert-on-inf2", set=changes | {"workloads.ranker.queue_limit": 8})
    assert tidy.workloads(result.summary)[0]["row"]["status"] == "lossy"


@settings(max_examples=60)
@given(st.lists(st.tuples(st.none() | st.integers(0, 4), st.integers(1, 5), st.booleans())))
def test_the_frontier_is_the_sound_priced_points_that_none_beats(points):
    rows = [
        {"point": n, "workload": "w", "cost_per_hour": cost, "ms": ms, "throughput_per_s": 1}
        | {"status": "ok" if is_ok else "overloaded", "kind": "inference"}
        for n, (cost, ms, is_ok) in enumerate(points)
    ]
    sound = {n: (cost, ms) for n, (cost, ms, ok) in enumerate(points) if ok and cost is not None}
    unbeaten = [
        n
        for n, own in sound.items()
        if not any(x != own and x[0] <= own[0] and x[1] <= own[1] for x in sound.values())
    ]
    assert sorted(frontier.of(rows, "w", "ms")["points"]) == unbeaten


def test_faster_hbm_gains_nothing_until_dma_is_faster_too():
    def rates(changes):
        workloads = cyclebed.run("faster-hbm-what-if", set=changes).summary["workloads"]
        return [workloads[x]["throughput_per_s"] for x in ("today", "faster-hbm", "faster-both")]

    today, hbm, both = rates({})
    dma, *_ = rates({"machines.today.set.dma.engine_bandwidth": "34 GB/s"})
    # 16 engines at 17 GB/s are less than a core's half of 820 GB/s. At 34 GB/s they are more.
    assert hbm == pytest.approx(today, rel=0.01)
    assert both > 1.05 * dma > 1.2 * today


def studies(**where):
    keys = {"model": {"service_time": "1 ms"}, "duration": "1.2 s", "replications": 3}
    result = cyclebed.run("bert-on-inf2", set=keys, **where)
    keys |= {"replications": 1, "arrivals.kind": "fixed"}
    planned = cyclebed.plan("bert-on-inf2", set=keys, vary={"batch": [1, 2, 4]}, **where)
    return result.to_json(), result.requests.to_csv(), planned.to_json()


def test_replications_and_plans_are_the_same_wherever_they_run(dask, monkeypatch):
    sent, alone = [], studies(jobs=1)

    def run(self, job, run=Processes.run):
        sent.append(job.task.__name__)
        return run(self, job)

    monkeypatch.setattr(Processes, "run", run)
    monkeypatch.setattr(executor, "PATIENCE_S", 0)
    assert studies(jobs=2) == alone
    assert {"_replicate", "survey"} <= set(sent)
    assert studies(scheduler=dask[0]) == alone
