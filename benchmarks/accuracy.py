"""Score the catalog with each architecture left out, and write that where users see it.

    python -m benchmarks.accuracy

It rewrites the tables of docs/accuracy.md, and the errors that reports state. Then it repeats the
catalog's own fit, and fails if the catalog holds other values.
"""

import csv
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory
from typing import Any

import cyclebed
from cyclebed import published
from cyclebed.devices import catalog
from cyclebed.published.statements import chip_of
from cyclebed.studies.calibration.scores import Entry, grouped, score

PAGE = Path(__file__).parents[1] / "docs" / "accuracy.md"
WORST_ROWS = 16
NEURON = ("encoder", "cnn", "vit", "decoder", "kernel")
SERVED = ("ttft_ms", "tpot_ms", "tokens_per_s")
# The families and the metric of each line.
LINES = {
    "Encoders, throughput": (("encoder",), "throughput"),
    "CNNs, throughput": (("cnn",), "throughput"),
    "Vision transformers, throughput": (("vit",), "throughput"),
    "Decoders, TPOT": (("decoder",), "tpot_ms"),
    "Decoders, TTFT": (("decoder",), "ttft_ms"),
    "Tile kernels, device time": (("kernel",), None),
    "All of the above, which the catalog is fitted to": (NEURON, None),
    "Encoder-decoders, time for each token": (("encdec",), None),
    "Diffusion with a UNet, images a second": (("diffusion",), None),
    "Diffusion transformers, images a second": (("diffusion-transformer",), None),
    "CLIP, throughput": (("two-towers",), None),
    "Cameras and Coral boards, latency of known graphs": (("edge", "edge-cpu"), None),
    "The same, of networks known only by their counts": (("coarse",), None),
    "FPGA cards: copies, launches and memory traffic": (("fpga-kernel",), None),
}


def stated_errors(rows: list[Entry]) -> list[dict[str, Any]]:
    """For each machine and family, for all the machines with one chip, and for each server."""
    rows = [{**row, "chip": chip_of(catalog.load(row["machine"]))} for row in rows]
    lone = [row for row in rows if "server" not in row and row["family"] != "coarse"]
    lone += [{**row, "machine": None} for row in lone if row["chip"]]
    cards = [row for row in rows if row["family"] == "fpga-kernel"]
    names = sorted({row["machine"] for row in cards})
    served = [row for row in rows if "server" in row]
    served += [{**row, "server": None} for row in served]
    return (
        [
            {"machine": machine, "chip": chip, "family": family, **_errors(group)}
            for (machine, chip, family), group in grouped(lone, "machine", "chip", "family").items()
        ]
        + [
            {
                "server": server,
                "family": "served",
                "chips": sorted({row["chip"] for row in group}),
                "loaded_rows": len({row["id"] for row in group if row["loaded"]}),
                **_errors(group),
            }
            for (server,), group in grouped(served, "server").items()
        ]
        + [{"family": "fpga-kernel", "cards": names, **_errors(cards)}, as_coarse_models()]
    )


def as_coarse_models() -> dict[str, Any]:
    """Every camera's row from its counts alone. Nine in ten took a multiple within the range."""
    with (published.FOLDER / "edge.csv").open(encoding="utf-8") as file:
        unnamed = [{**row, "model": ""} for row in csv.DictReader(file)]
    with TemporaryDirectory() as folder:
        rows = cyclebed.validate(_written(Path(folder, "coarse.csv"), unnamed)).summary["rows"]
    low, *_, high = quantiles([row["measured"] / row["predicted"] for row in rows], n=20)
    return {"family": "coarse", "range": [round(low, 1), round(high, 1)], **_errors(rows)}


def _written(path: Path, rows: list[Entry]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def _errors(rows: list[Entry]) -> dict[str, Any]:
    return {
        "rows": len({row["id"] for row in rows}),
        "scored": any(row["scored"] for row in rows),
        "median_error": round(score(rows)["median_error"], 3),
        "by_metric": {
            metric: round(score(each)["median_error"], 3)
            for (metric,), each in grouped(rows, "metric").items()
        },
    }


def served_table(rows: list[Entry]) -> str:
    """By server, for all of them, and for the loaded rows after a fit to their run's lone user."""
    lines = {f"`{server}`": own for (server,), own in grouped(rows, "server").items()}
    lines |= {"All": rows, "All, under load": [row for row in rows if row["loaded"]]}
    lines["Under load, calibrated on one user"] = list(calibrated_on_one_user())
    cells = []
    for title, own in lines.items():
        by_metric = grouped(own, "metric")
        scores = [score(by_metric[x,]) if (x,) in by_metric else None for x in SERVED]
        scores.append(score(own))
        errors = [f"{each['median_error']:.1%}" if each else "" for each in scores]
        rates = by_metric.get(("tokens_per_s",), [])
        hopeful = f"{sum(row['error'] > 0.5 for row in rates)} of {len(rates)}" if rates else ""
        cells.append([title, str(len({row["id"] for row in own})), *errors, hopeful])
    numbers = ["Rows", "TTFT", "TPOT", "Tokens a second", "All three", "Overstated by half"]
    return _table(["Server"], numbers, cells)


def calibrated_on_one_user() -> Iterator[Entry]:
    with (published.FOLDER / "serving.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if "suspect:" not in row["note"]]
    for run in grouped(rows, "run").values():
        alone = [row for row in run if row["concurrency"] == "1"]
        if not (alone and (loaded := [row for row in run if row not in alone])):
            continue
        with TemporaryDirectory() as folder:
            mine = Path(folder, "mine.toml")
            cyclebed.calibrate(_written(Path(folder, "alone.csv"), alone[:1]), out=mine)
            scored = cyclebed.validate(_written(Path(folder, "loaded.csv"), loaded), on=mine)
            yield from scored.summary["rows"]


def tables(rows: list[Entry]) -> dict[str, str]:
    served = served_table([row for row in rows if "server" in row])
    rows = [row for row in rows if "server" not in row]
    families, machines = [], []
    for title, (names, metric) in LINES.items():
        own = [row for row in rows if row["family"] in names and metric in (None, row["metric"])]
        scored = [row for row in own if row["scored"]]
        families.append([title, *_cells(scored)])
    for (machine, family, metric), own in sorted(
        grouped(rows, "machine", "family", "metric").items()
    ):
        name = f"`{machine}`" + ("" if own[0]["scored"] else ", not scored")
        machines.append([name, family, f"`{metric}`", *_cells(own)])
    worst = [
        [row["id"], row["machine"], f"`{row['metric']}`", row["simulated_as"], *_figures(row)]
        for row in sorted(rows, key=lambda row: -abs(row["error"]))[:WORST_ROWS]
    ]
    errors = ["Figures", "Median error", "Worst", "Within 35%"]
    return {
        "served": served,
        "families": _table(["Family"], errors, families),
        "machines": _table(["Machine", "Family", "Metric"], errors, machines),
        "worst": _table(
            ["Row", "Machine", "Metric", "Simulated as"], ["Measured", "Predicted", "Error"], worst
        ),
    }


def _cells(rows: list[Entry]) -> list[str]:
    figures, median, worst, near = score(rows).values()
    return [str(figures), f"{median:.1%}", f"{worst:+.0%}", f"{near:.0%}"]


def _figures(row: Entry) -> list[str]:
    return [f"{row['measured']:,.1f}", f"{row['predicted']:,.1f}", f"{row['error']:+.0%}"]


def _table(words: list[str], numbers: list[str], rows: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in (words + numbers, *rows))
    return "\n".join([head, "|" + "---|" * len(words) + "--:|" * len(numbers), *body])


def write(rows: list[Entry]) -> None:
    lines = ",\n".join(map(json.dumps, stated_errors(rows)))
    published.ERRORS.write_text(f"[\n{lines}\n]\n", encoding="utf-8")
    page = PAGE.read_text(encoding="utf-8")
    for name, table in tables(rows).items():
        page = re.sub(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\g<1>{table}\n", page)
        print(table, end="\n\n")
    PAGE.write_text(page, encoding="utf-8")


def main() -> None:
    write([row for row in cyclebed.validate(held_out=True).summary["rows"] if row["main"]])
    figures = cyclebed.calibrate().summary["figures"]
    if stale := [figure for figure in figures if figure["before"] != figure["after"]]:
        sys.exit("\n".join(["The catalog differs from its fit:", *map(str, stale)]))
    print(f"The catalog equals its fit in all {len(figures)} figures.")


if __name__ == "__main__":
    main()
