"""The commands that show what there is."""

import re
import shutil
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from cyclebed.cli.arguments import Json
from cyclebed.sim.errors import InputError

Name = Annotated[str | None, typer.Argument(help="Print this one's file, to copy and edit.")]


def examples(
    name: Name = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Copy the example, with its scripts, here.")
    ] = None,
    json: Json = False,
) -> None:
    """List the bundled scenarios and programs."""
    from cyclebed import examples as bundled
    from cyclebed.inputs.files import read_text, read_toml
    from cyclebed.reports import tables

    programs = bundled.programs()
    if name is None:
        rows = [
            {"name": each, "description": read_toml(bundled.path(each))["description"]}
            for each in bundled.names()
        ]
        cells = [tuple(row.values()) for row in rows]
        _list("examples", rows, json, [("example", "question"), *cells, *programs.items()])
    elif out:
        _copy(bundled.files(name), out)
    else:
        path = bundled.path(name)
        document = {"source": read_text(path)} if name in programs else read_toml(path)
        sys.stdout.write(tables.to_json(document) if json else read_text(path))


def machines(name: Name = None, json: Json = False) -> None:
    """List the machines in the catalog."""
    from cyclebed.devices import catalog
    from cyclebed.devices.families import FAMILIES
    from cyclebed.reports import tables

    if name is not None:
        text = catalog.dump(catalog.load(name))
        sys.stdout.write(tables.to_json(tomllib.loads(text)) if json else text)
        return
    rows: list[dict[str, Any]] = [
        {
            "name": spec.name,
            "family": spec.family,
            "description": spec.description,
            "accelerators": FAMILIES[spec.family].count(spec),
            "price_per_hour": spec.price_per_hour,
        }
        for spec in map(catalog.load, sorted(catalog.names(), key=_natural))
    ]
    cells = [
        (
            row["name"],
            row["accelerators"],
            f"{row['price_per_hour']:.2f}" if row["price_per_hour"] else "",
            row["description"],
        )
        for row in rows
    ]
    _list("machines", rows, json, [("machine", "has", "USD/h", ""), *cells])


def servers(name: Name = None, json: Json = False) -> None:
    """List the LLM servers in the catalog."""
    from cyclebed.devices import catalog
    from cyclebed.devices.neuron.multicore.llm_server import SERVERS
    from cyclebed.devices.readers import choice
    from cyclebed.inputs.files import read_text, read_toml
    from cyclebed.reports import tables

    if name is None:
        rows = [
            {"name": each, "description": read_toml(catalog.server_file(each))["description"]}
            for each in SERVERS
        ]
        _list("servers", rows, json, [("server", ""), *((*row.values(),) for row in rows)])
        return
    path = catalog.server_file(choice(*SERVERS)(name))
    sys.stdout.write(tables.to_json(read_toml(path)) if json else read_text(path))


def models(json: Json = False) -> None:
    """List the built-in models."""
    from cyclebed.models import decoders, zoo
    from cyclebed.models.shapes import Sizes
    from cyclebed.sim.units import format_count

    found = []
    for name, network in zoo.BUILT_IN.items():
        graph = zoo.build(name, Sizes())
        found.append((name, network.description, graph.macs, graph.params))
    for name, (title, _) in zoo.DECODERS.items():
        decoder = decoders.load(name)
        description = f"{title} decoder, {decoder.layers} layers; MACs for one token"
        found.append((name, description, decoder.prefill_macs(1), decoder.params))
    keys = ("name", "description", "macs", "params")
    rows = [dict(zip(keys, each, strict=True)) for each in found]
    cells = [
        (name, format_count(macs), format_count(params), description)
        for name, description, macs, params in found
    ]
    _list("models", rows, json, [("model", "MACs", "params", ""), *cells])


def _list(
    kind: str, rows: Sequence[Mapping[str, Any]], json: bool, cells: Sequence[Sequence[str]]
) -> None:
    """Print `rows` as JSON, or else `cells`, whose first row is the header, as a table."""
    from cyclebed.reports import tables, terminal

    if json:
        sys.stdout.write(tables.to_json({kind: rows}))
        return
    table = terminal.table(*cells[0], right=tuple(cells[0][1:-1]))
    for column in table.columns[:-1]:
        column.no_wrap = True
    for row in cells[1:]:
        table.add_row(*row)
    terminal.console().print(table)


def _copy(files: list[Path], out: Path) -> None:
    if taken := [out / file.name for file in files if (out / file.name).exists()]:
        raise InputError(f"{taken[0]} exists already. Move it, or choose another folder.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        for file in files:
            print(shutil.copyfile(file, out / file.name))
    except OSError as error:
        raise InputError(f"Cannot copy the example to {out}: {error.strerror}.") from None


def _natural(name: str) -> tuple[str, int, str]:
    """Sorts inf2.xlarge, inf2.8xlarge, inf2.24xlarge."""
    match = re.fullmatch(r"(.*)\.(\d*)xlarge", name)
    return (match[1], int(match[2] or 1), name) if match else (name, 0, name)
