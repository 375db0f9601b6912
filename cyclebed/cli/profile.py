"""The `profile` command."""

from typing import Annotated

import typer

import cyclebed
from cyclebed.cli import arguments
from cyclebed.cli.arguments import Json, Out, Trace
from cyclebed.cli.delivery import RUNS, deliver, simulating
from cyclebed.reports import folder

On = Annotated[str, typer.Option(metavar="MACHINE", help="A machine's name or file.")]
Batch = Annotated[int, typer.Option(metavar="N", help="Samples in the call.")]
SeqLen = Annotated[int | None, typer.Option(metavar="N", help="Tokens in a sample.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=SIZES",
        help="An input's shape (x=1x3x96x96), a dimension's size, or a kernel's parameter.",
    ),
]
Dtype = Annotated[
    str | None,
    typer.Option(metavar="T", help="bf16 (on a camera, int8), fp16, tf32, fp32, fp8 or int8."),
]
Tp = Annotated[int, typer.Option(metavar="N", help="Logical cores that share the model.")]
Lnc = Annotated[int | None, typer.Option(metavar="N", help="Physical cores in a logical one.")]
Beams = Annotated[int | None, typer.Option(metavar="N", help="Of an encoder-decoder's search.")]
NoGuidance = Annotated[
    bool, typer.Option("--no-guidance", help="Denoise once in each step, not twice.")
]
Images = Annotated[
    int | None, typer.Option(metavar="N", help="In each prompt of a vision-language model.")
]
OpCosts = Annotated[
    list[str] | None,
    typer.Option(metavar="OP=TIME", help="The time of an operator that cannot be costed."),
]
Figures = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a figure: tensor.clock=2GHz."),
]
Check = Annotated[
    str | None,
    typer.Option(metavar="FN", help="Compare a kernel with this NumPy function in its file."),
]


def profile(
    model: Annotated[
        str,
        typer.Argument(
            help="A built-in name, an .onnx or .tflite file, a config.json, a Hub name, a "
            "SCALE-Sim .csv, macs=N,params=N, or a tile kernel: lab.py:fn."
        ),
    ],
    on: On,
    batch: Batch = 1,
    seq_len: SeqLen = None,
    shape: Shapes = None,
    dtype: Dtype = None,
    weight_dtype: Annotated[
        str | None, typer.Option(metavar="T", help="How a decoder's weights are stored: int8.")
    ] = None,
    tp: Tp = 1,
    lnc: Lnc = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="On a camera, one of larod's: cpu-tflite.")
    ] = None,
    output_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="That an encoder-decoder puts out.")
    ] = None,
    beams: Beams = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Of a diffusion model.")] = None,
    no_guidance: NoGuidance = False,
    images: Images = None,
    op_cost: OpCosts = None,
    set_: Figures = None,
    no_merge: Annotated[
        bool, typer.Option("--no-merge", help="Simulate every tile and layer by itself.")
    ] = False,
    check: Check = None,
    out: Out = None,
    trace: Trace = False,
    json: Json = False,
) -> None:
    """Show where one call of a model spends its time, and whether it fits."""
    with simulating(out, json):
        result = cyclebed.profile(
            arguments.model(model),
            on=on,
            batch=batch,
            seq_len=seq_len,
            shapes=arguments.shapes(shape),
            dtype=dtype,
            weight_dtype=weight_dtype,
            tp=tp,
            lnc=lnc,
            device=device,
            op_costs=arguments.pairs("--op-cost", op_cost),
            set=arguments.settings(set_),
            merge=not no_merge,
            check=check,
            output_tokens=output_tokens,
            beams=beams,
            steps=steps,
            guidance=False if no_guidance else None,
            images=images,
        )
    if trace or out:
        with folder.claimed(out, RUNS, result.summary["scenario"]["name"]) as out:
            out = result.save(out, trace=trace)
    deliver(result, out, json=json)
