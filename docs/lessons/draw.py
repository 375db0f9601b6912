"""Draw the lessons' pictures from runs of their examples: python docs/lessons/draw.py"""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import cyclebed
from cyclebed.examples.dense_layer import layer
from cyclebed.examples.squash import squash
from cyclebed.reports.plots.style import BLUE, GREY, ORANGE, PALETTE, RED, style

PALE = "#dde2e8"

Bar = tuple[float, float, int]
"""A start, a length, and the request or buffer that it belongs to."""


def latency_knee(figure: Figure) -> None:
    axes = figure.subplots()
    rates_per_s = [10, 30, 50, 60, 70, 80, 85, 90, 95]
    runs = [
        _requests("latency-knee", "arrivals.rate", f"{rate}/s", duration="1000 s")
        for rate in rates_per_s
    ]
    busy = np.linspace(0, 0.957, 200)
    axes.plot(100 * busy, 10 + 5 * busy / (1 - busy), color=GREY, label="by hand")
    means_ms = [run["latency_ms"]["mean"] for run in runs]
    axes.plot(rates_per_s, means_ms, "o", color=BLUE, label="simulated")
    axes.set(xlabel="requests a second", ylabel="mean latency, ms", xlim=(0, 100), ylim=(0, None))
    axes.legend()


def batching(figure: Figure) -> None:
    axes = figure.subplots()
    runs = {size: _requests("batch-size", "batch", size) for size in range(1, 17)}
    steady = {
        size: run["latency_ms"]["mean"] for size, run in runs.items() if not run["overloaded"]
    }
    axes.plot(list(steady), list(steady.values()), "o-", color=BLUE)
    axes.axvspan(0.5, min(steady) - 0.5, color=RED, alpha=0.12, linewidth=0)
    axes.text(min(steady) / 2, 14, "the queue\ngrows for ever", color=RED, ha="center")
    axes.set(xlabel="requests in a batch", ylabel="mean latency, ms", xticks=list(runs))
    axes.set(xlim=(0.5, 16.5), ylim=(0, 28))


def compute_or_memory(figure: Figure) -> None:
    axes = figure.subplots()
    sizes = [1, *range(50, 501, 50)]
    runs = [cyclebed.profile(layer, on="teaching", shapes={"requests": size}) for size in sizes]
    for instruction, label, color in (("dma", "moving", ORANGE), ("matmul", "multiplying", GREY)):
        tables = [run.instructions[run.instructions.instruction == instruction] for run in runs]
        axes.plot(sizes, [(t.end_us - t.start_us).sum() for t in tables], color=color, label=label)
    times_us = [1000 * run.summary["kernel"]["time_ms"] for run in runs]
    axes.plot(sizes, times_us, "o", color=BLUE, label="the run")
    axes.text(130, 330, "memory-bound", ha="center")
    axes.text(390, 500, "compute-bound", ha="center")
    axes.set(xlabel="requests in a batch", ylabel="time, us", ylim=(0, 570))
    axes.legend(loc="lower right")


def asynchronous_calls(figure: Figure) -> None:
    tracks = {"copy in": "chip0/pcie_in", "run": "chip0/core0", "copy out": "chip0/pcie_out"}
    titles = {1: "Synchronous (a colour for each request)", 2: "Asynchronous, two in progress"}
    for axes, (depth, title) in zip(figure.subplots(2, sharex=True), titles.items(), strict=True):
        changes = {"workloads.requests.params.depth": depth, "warmup": "0 s", "duration": "50 ms"}
        spans = _spans_ms(cyclebed.run("calls-in-flight", set=changes))
        # Loading the model crosses the link too, so time starts with the first request's copy.
        first_run_ms = spans["chip0/core0"][0][0]
        zero_ms = max(
            start for start, length in spans["chip0/pcie_in"] if start + length < first_run_ms
        )
        rows = {}
        for label, track in tracks.items():
            shown = [
                (start - zero_ms, length) for start, length in spans[track] if start >= zero_ms
            ]
            rows[label] = [(*span, request) for request, span in enumerate(shown)]
        _timeline(axes, title, rows)
    axes.set(xlabel="time, ms", xlim=(0, 16.4))


def tiling_and_overlap(figure: Figure) -> None:
    streams = {"load": "load x", "compute": "scalar", "store": "store y"}
    titles = {1: "One buffer", 2: "Two buffers (a colour for each)"}
    for axes, (count, title) in zip(figure.subplots(2, sharex=True), titles.items(), strict=True):
        table = cyclebed.profile(squash, on="teaching", shapes={"buffers": count}).instructions
        rows = {}
        for label, stream in streams.items():
            tiles = table[table.stream == stream][["start_us", "end_us"]].to_numpy().reshape(8, -1)
            rows[label] = [(t[0], t[-1] - t[0], step % count) for step, t in enumerate(tiles)]
        _timeline(axes, title, rows)
    axes.set(xlabel="time, us", xlim=(0, 65))


def fragmentation(figure: Figure) -> None:
    orders = {"Small clients first": (40, 60), "Large clients first": (60, 40)}
    pair = figure.subplots(1, 2, sharey=True)
    for axes, (title, (first, then)) in zip(pair, orders.items(), strict=True):
        changes = {"workloads.clients.params.first": first, "workloads.clients.params.then": then}
        summary = cyclebed.run("cu-fragmentation", set=changes).summary
        taken = [round(100 * r["reserved"]) for r in summary["resources"].values() if "kernel" in r]
        cus, free = range(1, len(taken) + 1), [100 - share for share in taken]
        axes.bar_label(axes.bar(cus, taken, color=BLUE), label_type="center", color="white")
        gaps = axes.bar(cus, free, bottom=taken, color=PALE)
        axes.bar_label(gaps, ["free" if share else "" for share in free], label_type="center")
        refused = summary["workloads"]["clients"]["rejected"]
        axes.set(title=f"{title}: {refused} refused", xlabel="CU", xticks=cus, ylim=(0, 100))
    pair[0].set(ylabel="reserved, %")


def random_access(figure: Figure) -> None:
    axes, sizes = figure.subplots(), [64, 128, 256, 512, 1024]
    lines = {
        "four channels": ("HBM[0:3]", False),
        "one channel": ("HBM[0]", False),
        "four, with RAMA": ("HBM[0:3]", True),
    }
    for label, (banks, rama) in lines.items():
        tables = [{"pattern": "random", "access_bytes": size, "rama": rama} for size in sizes]
        changes = [
            {"workloads.lookups.banks": [banks], "workloads.lookups.ports": x} for x in tables
        ]
        ports = [cyclebed.run("random-access", set=each).summary["ports"][0] for each in changes]
        axes.plot(sizes, [port["bytes_per_s"] / 1e9 for port in ports], "o-", label=label)
    axes.set(xlabel="bytes in an access", ylabel="GB/s", xticks=sizes, ylim=(0, None))
    axes.legend()


def barriers(figure: Figure) -> None:
    axes = figure.subplots()
    changes = {"machines.host.type": "teaching", "workloads.softmax.params.calls": 1}
    spans = _spans_ms(cyclebed.run("tvm-barrier", set=changes))
    steps = (("add", BLUE), ("wait at the barrier", ORANGE), ("divide", BLUE))
    for core, track in enumerate(track for track in spans if "/task" in track):
        for (start_ms, length_ms), (step, color) in zip(spans[track], steps, strict=True):
            if length_ms > 0.01:  # the last to arrive wait for nanoseconds
                bar = axes.barh(f"core {core}", length_ms, left=start_ms, color=color)
                axes.bar_label(bar, [step], label_type="center", color="white")
    axes.axvline(start_ms, color="black")
    axes.text(start_ms, 1.02, "barrier", ha="center", transform=axes.get_xaxis_transform())
    axes.invert_yaxis()
    axes.set(xlabel="time, ms", xlim=(0, None))


def _requests(example: str, key: str, value: object, **changes: str) -> Any:
    result = cyclebed.run(example, set={f"workloads.requests.{key}": value, **changes})
    return result.summary["workloads"]["requests"]


def _spans_ms(result: cyclebed.Result) -> dict[str, list[tuple[float, float]]]:
    """The starts and lengths on each track of the run's trace."""
    with TemporaryDirectory() as folder:
        result.save(folder, trace=True)
        events = json.loads(Path(folder, "trace.json").read_bytes())["traceEvents"]
    spans = sorted((event for event in events if event["ph"] == "X"), key=lambda event: event["ts"])
    return {
        track["args"]["name"]: [
            (span["ts"] / 1000, span["dur"] / 1000)
            for span in spans
            if (span["pid"], span["tid"]) == (track["pid"], track["tid"])
        ]
        for track in events
        if track["name"] == "thread_name"
    }


def _timeline(axes: Axes, title: str, rows: Mapping[str, Iterable[Bar]]) -> None:
    for label, bars in rows.items():
        for start, length, owner in bars:
            color = PALETTE[owner % len(PALETTE)]
            axes.barh(label, length, left=start, color=color, edgecolor="white")
    axes.invert_yaxis()
    axes.set(title=title)


def save(picture: Callable[[Figure], None], folder: Path) -> None:
    with style():
        figure = Figure(figsize=(6.4, 2.9), layout="constrained")
        picture(figure)
        name = picture.__name__.replace("_", "-")
        figure.savefig(folder / f"{name}.png", dpi=110, metadata={"Software": None})


PICTURES = (
    latency_knee, batching, compute_or_memory, asynchronous_calls, tiling_and_overlap,
    fragmentation, random_access, barriers,
)  # fmt: skip

if __name__ == "__main__":
    for each in PICTURES:
        save(each, Path(__file__).parent)
