"""The commands that simulate."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

import cyclebed
from cyclebed.cli import arguments
from cyclebed.cli.arguments import Json, Out, Trace
from cyclebed.reports import folder, terminal
from cyclebed.sim.errors import Interrupted

SLO_MISSED = 1
RUNS = Path("runs")


def run(
    scenario: Annotated[str, typer.Argument(help="A scenario file, or a bundled example's name.")],
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key: machines.fleet.count=4."),
    ] = None,
    out: Out = None,
    trace: Trace = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if an SLO is missed.")
    ] = False,
    json: Json = False,
) -> None:
    """Simulate a scenario, and write its results to a new folder under runs/."""
    with _simulating(out, json):
        result = cyclebed.run(scenario, set=arguments.settings(set_))
    out = out or folder.fresh(RUNS, result.summary["scenario"]["name"])
    _deliver(result, terminal.print_run, out, trace=trace, json=json)
    if check and any(each["slo_met"] is False for each in result.summary["workloads"].values()):
        raise typer.Exit(SLO_MISSED)


def profile(
    model: Annotated[
        str,
        typer.Argument(
            help="A built-in name, an .onnx or .tflite file, a config.json, a Hub name, a "
            "SCALE-Sim .csv, or macs=N,params=N."
        ),
    ],
    on: Annotated[str, typer.Option(metavar="MACHINE", help="A machine's name or file.")],
    batch: Annotated[int, typer.Option(metavar="N", help="Samples in the call.")] = 1,
    seq_len: Annotated[int | None, typer.Option(metavar="N", help="Tokens in a sample.")] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SIZES", help="An input's shape (x=1x3x96x96), or a dimension's size."
        ),
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(metavar="T", help="bf16 (on a camera, int8), fp16, tf32, fp32, fp8 or int8."),
    ] = None,
    tp: Annotated[int, typer.Option(metavar="N", help="Logical cores that share the model.")] = 1,
    lnc: Annotated[
        int | None, typer.Option(metavar="N", help="Physical cores in a logical one.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="On a camera, one of larod's: cpu-tflite.")
    ] = None,
    op_cost: Annotated[
        list[str] | None,
        typer.Option(metavar="OP=TIME", help="The time of an operator that cannot be costed."),
    ] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a figure: tensor.clock=2GHz."),
    ] = None,
    no_merge: Annotated[
        bool, typer.Option("--no-merge", help="Simulate every tile and layer by itself.")
    ] = False,
    out: Out = None,
    trace: Trace = False,
    json: Json = False,
) -> None:
    """Show where one call of a model spends its time, and whether it fits."""
    with _simulating(out, json):
        result = cyclebed.profile(
            arguments.model(model),
            on=on,
            batch=batch,
            seq_len=seq_len,
            shapes=arguments.shapes(shape),
            dtype=dtype,
            tp=tp,
            lnc=lnc,
            device=device,
            op_costs=arguments.pairs("--op-cost", op_cost),
            set=arguments.settings(set_),
            merge=not no_merge,
        )
    if trace and not out:
        out = folder.fresh(RUNS, result.summary["scenario"]["name"])
    _deliver(result, terminal.print_profile, out, trace=trace, json=json)


@contextmanager
def _simulating(out: Path | None, json: bool) -> Iterator[None]:
    if out:
        folder.check(out)  # before the run, not after it
    try:
        # A script may print, or move to another folder.
        with redirect_stdout(sys.stderr if json else sys.stdout), chdir("."):
            yield
    except Interrupted as report:  # typer would swallow it, as it does any KeyboardInterrupt
        print(report, file=sys.stderr)
        raise


def _deliver(
    result: cyclebed.Result,
    show: Callable[[Console, Mapping[str, Any]], None],
    out: Path | None,
    *,
    trace: bool,
    json: bool,
) -> None:
    saved = result.save(out, trace=trace) if out else None  # first: a closed pipe ends the command
    if json:
        sys.stdout.write(result.to_json())
    else:
        show(terminal.console(), result.summary)
    if saved:
        print(f"Report: {saved / 'report.html'}", file=sys.stderr if json else sys.stdout)
