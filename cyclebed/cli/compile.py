"""The `compile` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import cyclebed
from cyclebed.cli import arguments
from cyclebed.cli.arguments import Json
from cyclebed.cli.profile import Batch, Check, Dtype, Lnc, On, OpCosts, SeqLen, Shapes, Tp
from cyclebed.sim.errors import InputError
from cyclebed.sim.text import printable


def compile(
    model: Annotated[str, typer.Argument(help="A network, a decoder or a kernel, as for profile.")],
    on: On,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write: model.neff.")],
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Name a tensor as host code does: input=input0."),
    ] = None,
    batch: Batch = 1,
    seq_len: SeqLen = None,
    shape: Shapes = None,
    dtype: Dtype = None,
    tp: Tp = 1,
    lnc: Lnc = None,
    op_cost: OpCosts = None,
    check: Check = None,
    json: Json = False,
) -> None:
    """Write the file that nrt_load or larodLoadModel takes."""
    from cyclebed.devices import artifact, catalog
    from cyclebed.inputs.files import opened
    from cyclebed.reports import folder, tables

    if (out := out.expanduser()).exists():
        with opened(out) as file:
            if not artifact.is_artifact(file.read(100)):
                raise InputError(f"{out} was not compiled by cyclebed, so it will not be replaced.")
    data = cyclebed.compile(
        model,
        on=on,
        batch=batch,
        seq_len=seq_len,
        shapes=arguments.shapes(shape),
        dtype=dtype,
        tp=tp,
        lnc=lnc,
        op_costs=arguments.pairs("--op-cost", op_cost),
        check=check,
        rename=arguments.pairs("--rename", arguments.listed(rename)),
    )
    folder.put(out, data)
    sides = artifact.tensors(data, catalog.load(on).family)
    if json:
        sys.stdout.write(tables.to_json({"file": str(out), **sides}))
        return
    print(f"Wrote {out}")
    for side, tensors in sides.items():
        for each in tensors:
            sizes = "x".join(map(str, each["shape"]))
            print(f"  {side.removesuffix('s'):8}{printable(each['name'])}: {sizes} {each['dtype']}")
