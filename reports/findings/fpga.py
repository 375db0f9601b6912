"""Findings about an FPGA design: ports that fall short, and CUs that hold up others."""

from collections.abc import Iterator

from cyclebed.reports import wording
from cyclebed.reports.summary import Finding, RunSummary, Table

_ENOUGH = 0.7  # of a port's peak
_HELD_UP = 0.75  # of its time, that a CU works for


def findings(summary: RunSummary) -> Iterator[Finding]:
    for port in summary.get("ports", ()):
        if port["share_of_peak"] < _ENOUGH:
            yield Finding("slow_port", port["cu"], f"In {port['cu']}, {_cause(port)}.", {**port})
    told = set()
    for shares in summary.get("streams", ()):
        slowest, waiting = max(shares, key=shares.__getitem__), min(shares, key=shares.__getitem__)
        names = tuple(name.rpartition("/")[2] for name in (slowest, waiting))
        if shares[waiting] < _HELD_UP * shares[slowest] and names not in told:
            told.add(names)
            text = (
                f"{names[0]} sets the pace of its streams: {names[1]} waits on them for "
                f"{wording.percent(1 - shares[waiting])} of the time. Only a faster {names[0]}, "
                "or a wider stream, will help."
            )
            yield Finding("slow_stream", slowest, text, shares)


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
        "outstanding": "more outstanding requests or longer bursts",
        "burst": "longer bursts",
    }[port["limit"]]
    return f"{what} reach {port['share_of_peak']:.0%} of the port; use {remedy}"
