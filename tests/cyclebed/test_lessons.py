"""Each lesson's claim holds, and every number in it is one that a test has worked out."""

# ruff: noqa: RUF001  (the lessons write sums with real signs)

import json
import math
import re
import runpy
import tomllib
from pathlib import Path

import pytest

import cyclebed
from cyclebed import examples, scenario
from cyclebed.devices import catalog
from cyclebed.examples.calls_in_flight import SHAPES
from cyclebed.examples.dense_layer import layer
from cyclebed.examples.squash import squash
from cyclebed.reports.pages import sweep

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS / "teaching.md").read_text(encoding="utf-8")


def says(lesson, *phrases, answer):
    """The lesson holds these phrases and no other number, and the guide has that answer for it."""
    page = (DOCS / "lessons" / f"{lesson}.md").read_text(encoding="utf-8")
    title = page.partition("\n")[0].removeprefix("# ")
    prose = " ".join(re.sub(r"(?s)```(ba)?sh.*?```|`--[^`]*`", "", page).split())
    for phrase in phrases:
        assert phrase in prose
        prose = prose.replace(phrase, "")
    assert not re.findall(r".{0,20}\d.{0,20}", prose)
    (row,) = re.findall(rf"(?m)^\| {title} \| (.*) \|$", GUIDE)
    assert re.findall(r"\d+(?:\.\d+)?", row) == [f"{number:g}" for number in answer]


def run(example, changes):
    """With `changes` to its one workload. Returns that workload's metrics, and the resources."""
    (name,) = scenario.load(example).workloads
    changes = {f"workloads.{name}.{key}": value for key, value in changes.items()}
    summary = cyclebed.run(example, set=changes).summary
    return summary["workloads"][name], summary["resources"]


def kernel_us(kernel, changes=None, **shapes):
    """The kernel's time, and that for which each kind of instruction runs."""
    table = cyclebed.profile(kernel, on="teaching", shapes=shapes, set=changes).instructions
    return table.end_us.max(), (table.end_us - table.start_us).groupby(table.instruction).sum()


def test_latency_follows_the_md1_queue():
    def by_hand_ms(rate_per_s):
        busy = rate_per_s / 100
        return 10 + 10 / 2 * busy / (1 - busy)

    rows = []
    for rate in (50, 80, 90):
        requests, resources = run("latency-knee", {"arrivals.rate": f"{rate}/s"})
        assert requests["latency_ms"]["mean"] == pytest.approx(by_hand_ms(rate), rel=0.1)
        assert resources["server/0/chip0/core0"]["utilization"] == pytest.approx(
            rate / 100, rel=0.02
        )
        rows.append(f"| {rate} | {rate}% | {by_hand_ms(rate):.0f} ms |")
    even, _ = run("latency-knee", {"arrivals": {"kind": "fixed", "rate": "95/s", "count": 2000}})
    assert even["latency_ms"]["max"] == 10
    assert 'rate = "80/s"' in examples.path("latency-knee").read_text(encoding="utf-8")
    says(
        "latency-knee",
        "takes 10 ms over each. So it can serve 100 a second",
        "At 80 requests a second, the core is busy for a share u = 0.8",
        "wait = job / 2 × u / (1 − u)",
        f"5 ms × 0.8 / 0.2 = {by_hand_ms(80) - 10:.0f} ms",
        *rows,
        "within 10%",
        "at 95 a second",
        answer=[by_hand_ms(95), 10],
    )


def test_small_batches_fall_behind_and_large_ones_wait():
    runs = {size: run("batch-size", {"batch": size})[0] for size in (4, 5, 8, 16, 32)}
    small = runs.pop(4)
    assert small["overloaded"]
    assert small["throughput_per_s"] == pytest.approx(400, rel=0.01)
    for size, requests in runs.items():
        assert requests["latency_ms"]["mean"] == pytest.approx(10 + 2 * (size - 1) / 2)
        assert requests["throughput_per_s"] == pytest.approx(500, rel=0.01)
    mean_ms = {size: requests["latency_ms"]["mean"] for size, requests in runs.items()}
    eager, _ = run("batch-size", {"batch": 32, "max_wait": "0s"})
    says(
        "batching",
        "takes 10 ms. A request comes every 2 ms, which is 500 a second",
        "100 batches a second, so each must hold at least 5",
        f"batch of 8, the first request waits {runs[8]['latency_ms']['max'] - 10:g} ms",
        f"mean wait is {runs[8]['breakdown_ms']['queue']:g} ms",
        "| 4 | 400 a second | grows for ever |",
        *(f"| {size} | {100 * size} a second | {mean_ms[size]:g} ms |" for size in (5, 8, 16)),
        "a batch of 32",
        answer=[mean_ms[32], round(eager["mean_batch"], 1)],
    )


def test_a_layer_takes_the_longer_of_moving_and_multiplying():
    rows = []
    for requests in (10, 100, 500):
        time_us, busy_us = kernel_us(layer, requests=requests)
        moving_us, multiplying_us = 1000 * 0.256 + 0.14 * requests, 1000 * 0.001 * requests
        assert (busy_us["dma"], busy_us["matmul"]) == pytest.approx((moving_us, multiplying_us))
        assert 1 <= time_us / max(moving_us, multiplying_us) < 1.06
        rows.append(
            f"| {requests} | {moving_us:.0f} us | {multiplying_us:g} us | {time_us:.0f} us |"
        )
    mover, multiplier = {"dma.engine_bandwidth": "16GB/s"}, {"tensor.clock": "2GHz"}
    few_us = [round(kernel_us(layer, each, requests=100)[0]) for each in (mover, multiplier)]
    many_us = [round(kernel_us(layer, each, requests=500)[0]) for each in (multiplier, mover)]
    says(
        "compute-or-memory",
        "1000 tiles of weights. On the teaching machine, a tile takes 256 ns to fetch, and 1 ns",
        "adds 0.14 us",
        *rows,
        "for 100 requests? Which for 500?",
        answer=[100, *few_us, 500, *many_us, round(256 / (1 - 0.14))],
    )


def test_asynchronous_calls_serve_more_and_no_sooner():
    call = cyclebed.profile(squash, on="teaching", shapes=SHAPES).summary
    steps_ms = [call["breakdown_ms"][step] for step in ("copy_in", "launch", "execute", "copy_out")]
    assert steps_ms == pytest.approx([1, 0.1, 2, 1], abs=1e-4)
    assert 2 * math.prod(call["inputs"]["x"]) == 8e6
    rows, latencies_ms = [], {}
    for depth in (1, 2, 3, 6):
        requests, resources = run("calls-in-flight", {"params.depth": depth})
        rate_per_s, latency_ms = requests["throughput_per_s"], requests["latency_ms"]["mean"]
        assert rate_per_s == pytest.approx(min(depth / 4.1e-3, 1 / 2e-3), abs=1)
        assert latency_ms == pytest.approx(max(1 + 0.1 + 2 + 1, 2 * depth), abs=1e-3)
        busy = resources["server/0/chip0/core0"]["utilization"]
        assert busy == pytest.approx(rate_per_s * 2e-3, rel=0.01)
        rows.append(f"| {depth} | {rate_per_s:.0f} | {latency_ms:.1f} ms | {busy:.0%} |")
        latencies_ms[depth] = round(latency_ms)
    says(
        "asynchronous-calls",
        "8 GB/s each way, and a question and an answer are 8 MB each",
        "1 ms to copy in, 0.1 ms to start, 2 ms to run and 1 ms to copy out: 4.1 ms",
        *rows[:2],
        "for 3 requests in progress, and for 6",
        answer=[rate_per_s, 3, latencies_ms[3], 6, latencies_ms[6]],
    )


def test_a_second_buffer_hides_the_moving():
    (one_us, busy_us), (two_us, _), (three_us, _) = (
        kernel_us(squash, buffers=n) for n in (1, 2, 3)
    )
    assert (busy_us["dma"], busy_us.sum()) == (8 * (2 + 2), 8 * (2 + 4 + 2))
    assert (one_us, two_us) == (8 * (2 + 4 + 2), 2 + 8 * 4 + 2)
    says(
        "tiling-and-overlap",
        "8 tiles. Each takes 2 us to load, 4 us to compute and 2 us to store",
        f"8 × (2 + 4 + 2) = {one_us:g} us",
        f"2 + 8 × 4 + 2 = {two_us:g} us",
        "to 1 us a tile",
        answer=[three_us, 8, 2, 2, kernel_us(squash, buffers=2, passes=1)[0]],
    )


def test_clients_are_refused_while_the_card_has_room():
    def place(**params):
        clients, resources = run("cu-fragmentation", {f"params.{k}": v for k, v in params.items()})
        assert clients["offered"] == 8 + 8
        cus = [each for each in resources.values() if "kernel" in each]
        return clients["rejected"], [round(100 * (1 - cu["reserved"])) for cu in cus]

    refused, free = place()
    assert free == [20] * 4 + [40] * 4
    assert sum(free) == refused * 60
    assert place(first=60, then=40) == (0, [0] * 8)
    emptiest = "CU_LEAST_USED_FIRST"
    says(
        "fragmentation",
        "has 8 CUs. First 8 small clients ask for 40% each, and then 8 large ones for 60% each",
        f"8 × 40% + 8 × 60% = {100 * len(free)}%",
        "onto 4 CUs, and leave 20% of each. The next 4 CUs",
        f"have 40% left. So {refused} large clients are refused, though {sum(free)}% is free",
        answer=[place(policy=emptiest)[0], place(policy=emptiest, then=100)[0], place(then=100)[0]],
    )


def test_random_reads_across_channels_pay_the_latency():
    def total_ms(changes):
        return run("random-access", changes)[0]["breakdown_ms"]["execute"]

    row_ns, access_ns = 64 / 13.1, 1024 / 13.1
    by_hand_ms = [row_ns, 13.4, 13.4 + 3 / 4 * 144, (access_ns + 3 / 4 * 144) / 16]
    changes = [{"ports": {}}, {"banks": ["HBM[0]"]}, {}, {"ports.access_bytes": 1024}]
    assert list(map(total_ms, changes)) == pytest.approx(by_hand_ms, rel=0.01)
    says(
        "random-access",
        "rows of 64 bytes, picked at random from a table on 4 channels",
        f"13.1 GB/s, or a row in {row_ns:.1f} ns. A row picked at random keeps it for 13.4 ns",
        "takes 144 ns",
        "3 lookups in 4",
        f"| {row_ns:.1f} ns | {by_hand_ms[0]:.0f} ms |",
        f"| 13.4 ns | {by_hand_ms[1]:.0f} ms |",
        f"| 13.4 + 3/4 × 144 ns | {by_hand_ms[2]:.0f} ms |",
        "16 neighbouring",
        answer=[round(x) for x in (access_ns, 108, by_hand_ms[3], total_ms({"ports.rama": True}))],
    )


def test_all_tasks_are_as_slow_as_the_slowest():
    def launch(changes):
        changes = {"machines.host.type": "teaching", "workloads.softmax.params.calls": 1} | changes
        return cyclebed.run("tvm-barrier", set=changes).summary["parallel"][0]

    def time_ms(key, value):
        return round(launch({key: value})["mean_ms"], 3)

    blocks, cores = "workloads.softmax.params.blocks", "machines.host.set.cpu.cores"
    four, one_ms = launch({}), time_ms(cores, 1)
    assert [task["busy_ms"] for task in four["tasks"]] == pytest.approx(
        [1.4 * n for n in (3, 3, 3, 1)]
    )
    assert time_ms(cores, 5) == time_ms(cores, 9)
    says(
        "barriers",
        f"the host's {four['num_task']} cores",
        "10 blocks. Each takes 1 ms before the barrier and 0.4 ms after it",
        f"one core would take {one_ms:g} ms. A perfect split would take {one_ms / 4:g} ms",
        "get 3, 3, 3 and 1",
        f"waits there for {four['tasks'][3]['barrier_ms']:.3g} ms",
        f"3 × 1.4 = {four['mean_ms']:.3g} ms, which is only {four['speed_up']:.1f} times",
        f"{four['imbalance']:.0%} longer",
        "for 12 blocks, and for 13",
        "back to 10 blocks",
        "9 cores than 5",
        answer=[12, time_ms(blocks, 12), 13, time_ms(blocks, 13), 5, 9, time_ms(cores, 9)],
    )


@pytest.mark.parametrize("page", sorted((DOCS / "lessons").glob("*.md")), ids=lambda x: x.stem)
def test_one_command_gives_a_lesson_its_sliders(page, cli, monkeypatch):
    monkeypatch.setattr(sweep, "figures", lambda _: {})  # plots are slow
    monkeypatch.setattr(sweep, "MOST_PLOTTED", 0)
    (command,) = re.findall(r"(?m)^cyclebed (sweep .*)", page.read_text(encoding="utf-8"))
    done = cli(*command.split(), "--jobs", "1", "--out", "page")
    assert (done.status, done.err) == (0, "")
    html = Path("page/report.html").read_text(encoding="utf-8")
    assert html.count('<input type="range"') == command.count("--vary")
    points = json.loads(Path("page/report.json").read_bytes())["panels"]["points"].values()
    assert len({repr(each["figures"]) for each in points}) > 2


def test_the_guide_quotes_the_figures_of_the_catalog():
    figures = catalog.load("teaching").figures
    quoted = re.findall(r"`(\w+\.\w+)` = ([^,|]*[^,| ])", GUIDE)
    assert len(quoted) == GUIDE.count("` = ") > 0
    assert quoted == [(key, str(figures[key].written)) for key, _ in quoted]


@pytest.mark.parametrize(("batch", "met"), [(32, False), (10, True), (9, False)])
def test_the_exercise_in_the_guide_can_be_solved(batch, met):
    exercise = tomllib.loads(re.findall(r"(?s)```toml\n(.*?)```", GUIDE)[1])
    result = cyclebed.run(exercise, set={"workloads.requests.batch": batch})
    assert result.summary["workloads"]["requests"]["slo_met"] is met


def test_the_script_draws_the_pictures_that_the_lessons_show(tmp_path):
    script = runpy.run_path(str(DOCS / "lessons" / "draw.py"))
    names = {picture.__name__.replace("_", "-") for picture in script["PICTURES"]}
    assert names == {page.stem for page in (DOCS / "lessons").glob("*.md")}
    script["save"](script["barriers"], tmp_path)  # all would take ten seconds
    assert (tmp_path / "barriers.png").read_bytes().startswith(b"\x89PNG")
