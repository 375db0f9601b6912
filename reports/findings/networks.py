"""The networks that a run executed: what bounds each, and its figures by Neuron's names."""

from collections.abc import Iterator, Sequence

from cyclebed.reports import wording
from cyclebed.reports.summary import Finding, Table
from cyclebed.sim.units import format_count, format_size, significant

_MOSTLY = 0.5
_FLOPS_IN_A_MAC = 2


def title(network: Table) -> str:
    shape = "x".join(map(str, next(iter(network["inputs"].values()), ())))
    return str(network["name"]) + f" ({shape})" * bool(shape)


def dma_bound(networks: Sequence[Table]) -> Iterator[Finding]:
    """For each name, the first network whose execution mostly waits for transfers."""
    named = set()
    for network in networks:
        path_ms = network.get("critical_path_ms", {})
        whole_ms = sum(path_ms.values())
        if not whole_ms or path_ms.get("dma", 0) < _MOSTLY * whole_ms or network["name"] in named:
            continue
        named.add(network["name"])
        share = path_ms["dma"] / whole_ms
        text = (
            f"{title(network)} is DMA-bound: {wording.percent(share)} of an execution's "
            f"{wording.time_ms(whole_ms)} waits for transfers, which move "
            f"{format_size(network['traffic_bytes'])} between HBM and the core."
        )
        if network["operators"]:
            text += " A larger batch or narrower weights would do more work for each byte."
        evidence = {"dma_share": share, "execution_ms": whole_ms}
        evidence |= {key: network[key] for key in ("traffic_bytes", "macs")}
        yield Finding("dma_bound", network["name"], text, evidence)


def neuron_metrics(network: Table) -> dict[str, str]:
    """As neuron-profile's summary names them, for one execution on a NeuronCore."""
    time_ms = sum(network.get("critical_path_ms", {}).values())
    if not time_ms or "hbm_bytes_per_s" not in network["roof"]:
        return {}
    roof, size_bytes, time_s = network["roof"], network["traffic_bytes"], time_ms / 1000
    flops, peak_flops = (_FLOPS_IN_A_MAC * x for x in (network["macs"], roof["macs_per_s"]))
    metrics = {"total_time": wording.time_ms(time_ms)}
    for unit, ms in network["busy_ms"].items():
        name = unit if unit == "dma" else f"{unit}_engine"
        metrics[f"{name}_active_time_percent"] = wording.percent(ms / time_ms)
    return metrics | {
        "model_flops": format_count(flops),
        "mfu_estimated_percent": wording.percent(flops / time_s / peak_flops),
        "mbu_estimated_percent": wording.percent(size_bytes / time_s / roof["hbm_bytes_per_s"]),
        "mm_arithmetic_intensity": significant(flops / size_bytes) if size_bytes else "n/a",
        "peak_flops_bandwidth_ratio": significant(peak_flops / roof["hbm_bytes_per_s"]),
    }


def roofline_points(operators: Sequence[Table]) -> list[tuple[float, float, float]]:
    """(FLOPs for each byte, FLOPs a second, time in ms) of each operator on the MAC array.

    Operators overlap, so an operator's time here is no less than that of its busiest part.
    """
    points = []
    for row in wording.slowest(operators, len(operators)):
        busy_ms = row["busy_ms"]
        if row["macs"] and row["traffic_bytes"] and (busy_ms.get("tensor") or busy_ms.get("mac")):
            flops, time_ms = _FLOPS_IN_A_MAC * row["macs"], max(row["time_ms"], *busy_ms.values())
            points.append((flops / row["traffic_bytes"], flops / time_ms * 1000, time_ms))
    return points
