"""Simulate AWS's published benchmarks as they were run, and print the table of docs/accuracy.md.

python -m benchmarks.accuracy
"""

import csv
from pathlib import Path
from statistics import median
from typing import Any

import cyclebed

MEASURED = Path(__file__).with_name("measured.csv")
ENGINES = ("tensor", "vector", "scalar", "dma")


def rows() -> list[dict[str, str]]:
    lines = MEASURED.read_text().splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def simulate(row: dict[str, str]) -> dict[str, Any]:
    """A closed loop without think time, in which each worker always has a full batch."""
    batch, cores, workers = (int(row[key]) for key in ("batch", "cores", "workers_per_core"))
    clients = batch * cores * workers
    workload = {
        "kind": "inference",
        "model": row["model"],
        "batch": batch,
        "cores": f"0-{cores - 1}",
        "workers_per_core": workers,
        "arrivals": {"kind": "closed", "clients": clients, "count": 100 * clients},
    }
    scenario = {"machines": {"m": {"type": row["machine"]}}, "workloads": {"w": workload}}
    summary: dict[str, Any] = cyclebed.run(scenario).summary
    return summary


def table() -> str:
    lines = [
        "| Model | Machine | Batch | Measured p50, ms | Simulated p50, ms | Ratio "
        "| Throughput ratio | Execution, ms | Tensor | Vector | Scalar | DMA |",
        "|---|---|" + "--:|" * 10,
    ]
    for row in rows():
        summary = simulate(row)
        workload, core = summary["workloads"]["w"], "m/0/chip0/core0"
        p50_ms, execute_ms = workload["latency_ms"]["p50"], workload["breakdown_ms"]["execute"]
        use = {name: entry["utilization"] for name, entry in summary["resources"].items()}
        cells = [
            row["model"],
            row["machine"],
            row["batch"],
            f"{float(row['p50_ms']):.2f}",
            f"{p50_ms:.2f}",
            f"{p50_ms / float(row['p50_ms']):.2f}",
            f"{workload['throughput_per_s'] / float(row['throughput_per_s']):.2f}",
            f"{execute_ms:.2f}",
            *(f"{execute_ms * use[f'{core}/{engine}'] / use[core]:.2f}" for engine in ENGINES),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def fitted_launch_us() -> float:
    """The median of what the batch-1 rows take beyond everything else that is simulated."""
    beyond_ms = []
    for row in rows():
        if row["batch"] == "1":
            workload = simulate(row)["workloads"]["w"]
            rest_ms = workload["latency_ms"]["p50"] - workload["breakdown_ms"]["launch"]
            beyond_ms.append(float(row["p50_ms"]) - rest_ms)
    return 1000 * median(beyond_ms)


if __name__ == "__main__":
    print(table())
    print(f"\nruntime.launch fits at {fitted_launch_us():.0f} us.")
