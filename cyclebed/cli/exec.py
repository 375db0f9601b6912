"""The `exec` and `flags` commands, for programs in C and C++."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import cyclebed
from cyclebed.cli import arguments
from cyclebed.cli.arguments import Json, Out, Trace
from cyclebed.cli.delivery import RUNS, deliver, simulating
from cyclebed.cli.profile import Figures, On
from cyclebed.reports import folder
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import format_time, ticks

_GROUP, _WORKLOAD = "machine", "program"
_LEFT_OUT = """\
Set-up took {}, until the first request, and is left out of the figures.
The program's own code takes no simulated time, and a request is timed from its
call, so a wait in a queue of the program's own is not in the latency."""


def exec(
    command: Annotated[list[str], typer.Argument(help="After --, the program and its arguments.")],
    on: On,
    set_: Figures = None,
    duration: Annotated[
        str | None, typer.Option(metavar="TIME", help="Send SIGTERM after this simulated time.")
    ] = None,
    xclbin: Annotated[
        str | None, typer.Option(metavar="FILE", help="Load this on every FPGA first.")
    ] = None,
    map_: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="FIXED=MINE", help="A file or folder for a built-in path."),
    ] = None,
    setup: Annotated[
        str | None, typer.Option(metavar="FILE", help="Python that gives outputs or kernels.")
    ] = None,
    out: Out = None,
    trace: Trace = False,
    json: Json = False,
) -> None:
    """Run a program that links libnrt, libxrm or liblarod. Exits as the program does."""
    workload = {"kind": "program", "command": command, "stop_after": duration, "xclbin": xclbin}
    scenario = {
        "name": Path(command[0]).name,
        "machines": {_GROUP: {"type": on}},
        "workloads": {
            _WORKLOAD: workload | {"paths": arguments.pairs("--map", map_), "setup": setup}
        },
    }
    try:
        with simulating(out, json):
            result = cyclebed.run(scenario, set=arguments.settings(set_))
    except InputError as error:
        text = str(error).replace(f"workloads.{_WORKLOAD}.stop_after", "--duration")
        raise InputError(text.replace(f"workloads.{_WORKLOAD}: ", "")) from None
    with folder.claimed(out, RUNS, Path(command[0]).name) as out:
        saved = result.save(out, trace=trace)
    with redirect_stdout(sys.stdout if json else sys.stderr):  # which is the program's own
        deliver(result, saved, json=json)
    (ending,) = result.summary["programs"]
    if (setup_s := ending["setup_s"]) is not None:
        print(_LEFT_OUT.format(format_time(ticks(setup_s))), file=sys.stderr)
    raise typer.Exit(ending["exit_status"] or 0)


def flags(
    library: Annotated[str, typer.Argument(help="nrt, xrm or larod.")] = "",
    cflags: Annotated[bool, typer.Option("--cflags", help="Only those for compiling.")] = False,
    libs: Annotated[bool, typer.Option("--libs", help="Only those for linking.")] = False,
    pkg_config_path: Annotated[
        bool, typer.Option("--pkg-config-path", help="Print the folder of the .pc files instead.")
    ] = False,
    json: Json = False,
) -> None:
    """Print the compiler's flags for a simulated library, which is built on first use."""
    from cyclebed.reports import tables
    from cyclebed.runtimes.native import build

    if pkg_config_path:
        words = [str(build.built() / "lib/pkgconfig")]
    else:
        words = build.flags(library, cflags=cflags or not libs, libs=libs or not cflags)
    sys.stdout.write(tables.to_json({"flags": words}) if json else " ".join(words) + "\n")
