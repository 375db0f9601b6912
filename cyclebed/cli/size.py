"""The `size` command."""

from pathlib import Path
from typing import Annotated

import typer

import cyclebed
from cyclebed.cli import arguments
from cyclebed.cli.arguments import Jobs, Json, Out, Scheduler, Spare
from cyclebed.cli.delivery import simulating
from cyclebed.cli.plan import deliver_plan
from cyclebed.cli.profile import Beams, Images, Shapes
from cyclebed.reports import folder


def size(
    model: Annotated[str, typer.Argument(help="A built-in name, a file or a Hugging Face name.")],
    slo: Annotated[
        list[str] | None,
        typer.Option(metavar="BOUND=TIME", help="p99=20ms, or ttft_p99=1s,tpot_p99=50ms."),
    ] = None,
    rate: Annotated[str | None, typer.Option(help="Of requests: 40/s.")] = None,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A log of requests. With --rate, it is played at that."),
    ] = None,
    input_tokens: Annotated[
        str | None, typer.Option(metavar="N", help="Of a prompt: 1000, or p50=800,p99=3500.")
    ] = None,
    output_tokens: Annotated[str | None, typer.Option(metavar="N", help="Of an answer.")] = None,
    seq_len: Annotated[
        str | None, typer.Option(metavar="N", help="Tokens, for a model that does not generate.")
    ] = None,
    on: Annotated[
        list[str] | None,
        typer.Option(metavar="TYPE,TYPE", help="The machines to choose among. Else all priced."),
    ] = None,
    server: Annotated[
        str | None, typer.Option(metavar="NAME", help="See `cyclebed servers`.")
    ] = None,
    steps: Annotated[str | None, typer.Option(metavar="N", help="Of a diffusion model.")] = None,
    beams: Beams = None,
    images: Images = None,
    shape: Shapes = None,
    spare: Spare = 0,
    price: arguments.Prices = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Find what to buy for a model, a load and an SLO. Exits with 1 if nothing will do."""
    if out:
        folder.check(out, (folder.SCENARIO,))
    with simulating(out, json):
        study = cyclebed.size(
            arguments.model(model),
            slo=arguments.pairs("--slo", arguments.listed(slo)),
            rate=rate,
            trace=trace,
            input_tokens=arguments.length("--input-tokens", input_tokens),
            output_tokens=arguments.length("--output-tokens", output_tokens),
            seq_len=arguments.length("--seq-len", seq_len),
            on=arguments.listed(on),
            server=server,
            steps=arguments.length("--steps", steps),
            beams=beams,
            images=images,
            shapes=arguments.shapes(shape),
            spare=spare,
            prices=arguments.pairs("--price", price),
            jobs=jobs,
            scheduler=scheduler,
        )
    deliver_plan(study, out, json=json)
