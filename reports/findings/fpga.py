"""Findings about an FPGA design: ports that fall short, full links, and CUs that hold up others."""

from collections.abc import Iterator

from cyclebed.reports import wording
from cyclebed.reports.metrics.resources import SATURATED
from cyclebed.reports.summary import Finding, RunSummary, Table

_ENOUGH = 0.7  # of a port's peak
_HELD_UP = 0.75  # of its time, that a CU works for


def findings(summary: RunSummary) -> Iterator[Finding]:
    for port in summary.get("ports", ()):
        if port["share_of_peak"] < _ENOUGH:
            yield Finding("slow_port", port["cu"], f"In {port['cu']}, {_cause(port)}.", {**port})
    yield from _full_lateral_links(summary["resources"])
    told = set()
    for parts in summary.get("streams", ()):
        shares = {name: share for name, share in parts.items() if " -> " not in name}
        slowest, waiting = max(shares, key=shares.__getitem__), min(shares, key=shares.__getitem__)
        names = tuple(name.rpartition("/")[2] for name in (slowest, waiting))
        if shares[waiting] < _HELD_UP * shares[slowest] and names not in told:
            told.add(names)
            fullest = max(parts[name] for name in parts.keys() - shares.keys())
            is_narrow = fullest > SATURATED * shares[slowest]
            remedy = "a wider stream" if is_narrow else f"a faster {names[0]}"
            text = (
                f"{names[0]} sets the pace of its streams: {names[1]} waits on them for "
                f"{wording.percent(1 - shares[waiting])} of the time. Only {remedy} will help."
            )
            yield Finding("slow_stream", slowest, text, shares)


def _full_lateral_links(resources: Table) -> Iterator[Finding]:
    """The fullest of each group of machines."""
    shares = {name: x["utilization"] for name, x in resources.items() if x["kind"] == "lateral"}
    fullest = {name.partition("/")[0]: name for name in sorted(shares, key=shares.__getitem__)}
    for group, name in fullest.items():
        if shares[name] > SATURATED:
            text = (
                f"The HBM switch of {group} is saturated: {name} carries "
                f"{wording.percent(shares[name])} of what it can. Connect each port only to the "
                "channels of its own group, so that less traffic crosses the lateral links."
            )
            evidence = {"resource": name, "utilization": shares[name]}
            yield Finding("saturated_switch", group, text, evidence)


def _cause(port: Table) -> str:
    moves = f"{port.get('direction', 'read')}s"
    if port.get("pattern") == "random":
        banks = wording.plural(port["banks"], "channel" if port["memory"] == "hbm" else "bank")
        what = f"random {port['access_bytes']:,}-byte {moves} over {banks}"
    else:
        what = f"{moves} in bursts of {port['burst']}" if "burst" in port else f"sequential {moves}"
    remedy = {
        "switching": "larger accesses or "
        + ("RAMA" if port["memory"] == "hbm" else "a port for each bank"),
        "access": "larger accesses",
        "outstanding": "more outstanding requests",
        "burst": "longer bursts",
    }[port["limit"]]
    return f"{what} reach {port['share_of_peak']:.0%} of the port; use {remedy}"
