"""The page of a calibration: the figures that moved, and the error before and after."""

from typing import TYPE_CHECKING

from rich.console import Console

from cyclebed.reports import terminal
from cyclebed.reports.pages.validation import (
    Row,
    model,
    print_closing,
    reasons,
    scatter,
    signed,
    worst,
)
from cyclebed.sim.units import significant

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["figures", "print_summary", "reasons", "signed"]

UNMOVED = "No figure has moved: the rows give no reason to."
_ROWS_SHOWN = 12


def verdict(summary: Row) -> str:
    before, after = (summary[when]["median_error"] for when in ("before", "after"))
    return (
        f"The median error was {before:.1%} and is {after:.1%}. "
        "These are the rows that were fitted, so expect more on others."
    )


def machines(figure: Row) -> str:
    first, *others = (name.rpartition("/")[2] for name in figure["machines"])
    return f"{first} +{len(others)}" if others else str(first)


def print_summary(out: Console, summary: Row) -> None:
    out.print(f"Calibration to {summary['file'] or 'published measurements'}", style="bold")
    out.print(verdict(summary))
    table = terminal.table("figure", "on", "was", "before", "after", right=("before", "after"))
    for each in summary["figures"]:
        values = str(each["before"]), str(each["after"])
        table.add_row(each["key"], machines(each), each["origin"], *values)
    out.print()
    out.print(table if summary["figures"] else UNMOVED)

    rows = [row for row in summary["rows"] if row["main"]]
    numbers = ("measured", "error before", "after")
    title = "worst rows" if len(rows) > _ROWS_SHOWN else "row"
    table = terminal.table(title, "model", "metric", *numbers, right=numbers)
    for row in worst(rows, _ROWS_SHOWN) if len(rows) > _ROWS_SHOWN else rows:
        errors = signed(row["error_before"]), signed(row["error"])
        table.add_row(row["id"], model(row), row["metric"], significant(row["measured"]), *errors)
    out.print("", table)
    print_closing(out, summary)
    for each in summary["machines"]:
        if each["file"]:
            out.print(f"\nMachine file: {each['file']}", soft_wrap=True)


def figures(summary: Row) -> dict[str, "Figure"]:
    after = [row for row in summary["rows"] if row["main"]]
    before = [{**row, "predicted": row["predicted_before"]} for row in after]
    return {"scatter": scatter({"after": after, "before": before})}
