"""The model against AWS's published benchmarks."""

from pathlib import Path

import pytest

from benchmarks import accuracy
from cyclebed.devices import catalog


@pytest.mark.parametrize("row", accuracy.rows(), ids=lambda row: "-".join(list(row.values())[:3]))
def test_latency_and_throughput_are_near_the_measured_ones(row):
    workload = accuracy.simulate(row)["workloads"]["w"]
    factor = 1.15 if row["batch"] == "1" else 1.3
    assert 1 / factor < workload["latency_ms"]["p50"] / float(row["p50_ms"]) < factor
    assert 1 / factor < workload["throughput_per_s"] / float(row["throughput_per_s"]) < factor


def test_the_catalog_holds_the_fitted_figures():
    spec = catalog.load("inf2.xlarge")
    assert spec["runtime.launch"] / 1e6 == round(accuracy.fitted_launch_us())
    extra_bytes, extra_s = 16 * 4 * (128 * 768 + 768 - 2), (9.54223 - 8.39949) / 1000
    per_byte_s = 1 / spec["cpu.copy_bandwidth"] + 1 / spec["pcie.bandwidth"]
    assert extra_bytes * per_byte_s == pytest.approx(extra_s, rel=0.01)


def test_the_manual_has_the_current_table():
    page = Path(__file__).parents[2] / "docs" / "accuracy.md"
    assert accuracy.table() in page.read_text(encoding="utf-8")
