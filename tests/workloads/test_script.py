import pytest

import cyclebed
from cyclebed import Deadlock, InputError


@pytest.fixture
def run(tmp_path):
    def run(source, top="", workload=""):
        (tmp_path / "host.py").write_text(source)
        (tmp_path / "scenario.toml").write_text(
            f'{top}\n[machines.m]\ntype = "inf2.xlarge"\ncount = 2\n'
            f'[workloads.job]\nkind = "script"\nfile = "host.py"\n{workload}'
        )
        return cyclebed.run(tmp_path / "scenario.toml").summary

    return run


def test_a_script_runs_on_each_machine_with_its_params_and_neighbours(run, tmp_path):
    (tmp_path / "beside_the_script.py").write_text("REPEATS = 3")
    summary = run(
        "from beside_the_script import REPEATS\n"
        "def main(bed, nap):\n"
        "    for _ in range(REPEATS):\n"
        "        with bed.request():\n"
        "            bed.sleep(nap)\n",
        workload='params = { nap = "2 ms" }\nslo = { max = "1 ms" }',
    )
    job = summary["workloads"]["job"]
    assert (summary["simulated_s"], job["completed"], job["slo_met"]) == (0.006, 6, False)


def test_the_duration_ends_an_endless_script(run):
    summary = run("def main(bed):\n    while True: bed.work('1 ms')", top='duration = "1 s"')
    assert summary["resources"]["m/1/cpu"]["utilization"] == 0.25


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def main(bed):\n    bed.sleep(1)\n    1 / 0", r"host\.py, line 3: ZeroDivisionError"),
        (
            "def main(bed):\n    bed.spawn(lambda: [][0])\n    bed.queue().get()",
            "line 2: IndexError",
        ),
        ("def main(bed): yield bed.env.timeout(5)", "plain function, with no yield"),
        ("def main(bed:", r"SyntaxError.*line 1"),
        ("def mian(bed): pass", r"needs a function main\(bed"),
        ("def main(bed, depth): pass", "missing a required argument: 'depth'"),
    ],
)
def test_a_fault_in_a_script_names_its_line(run, source, message):
    with pytest.raises(InputError, match=message):
        run(source)


def test_a_stuck_script_is_a_deadlock(run):
    with pytest.raises(Deadlock, match=r"job on m/1\) waits for an item"):
        run("def main(bed): bed.queue().get()")


def test_two_scripts_that_name_their_requests_alike_stay_apart(run):
    other = '[workloads.other]\nkind = "script"\nfile = "host.py"'
    source = "def main(bed):\n    with bed.request('call'): bed.sleep(1)"
    workloads = run(source, workload=f'slo = {{ max = "1 ms" }}\n{other}')["workloads"]
    assert {name: each["slo_met"] for name, each in workloads.items()} == {
        "call": False,
        "other/call": None,
    }


def test_a_script_that_measures_nothing_cannot_meet_its_slo(run):
    summary = run("def main(bed): bed.spawn(bed.sleep, 1)", workload='slo = { max = "1 s" }')
    assert summary["workloads"]["job"]["slo_met"] is False
    assert ["bed.join" in summary["warnings"][0], "bed.request" in summary["warnings"][-1]] == [
        True
    ] * 2
