"""Options that several commands share, and the reading of KEY=VALUE."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from cyclebed.sim.errors import InputError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
Trace = Annotated[bool, typer.Option("--trace", help="Also write trace.json, for Perfetto.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to write to.")]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Local processes. One a core by default.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Spare = Annotated[
    int, typer.Option(metavar="N", help="Hold the SLOs with N machines of any group lost.")
]

_QUOTED_OR_MARK = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|[][{},]""")
_THOUSANDS = re.compile(r"(^|,)\s*[1-9]\d{0,2},(0\d\d\b|\d{3}\s*[^\d\s,.])")
Prices = Annotated[
    list[str] | None,
    typer.Option("--price", metavar="TYPE=PRICE", help="What you pay: trn2.48xlarge=30/h."),
]


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    found = {}
    for text in given or []:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"{option} {text!r}: write KEY=VALUE, in quotes if it has a space.")
        found[key] = value
    return found


def settings(given: list[str] | None, prices: list[str] | None = None) -> dict[str, object]:
    """Each value as TOML reads it, or else as text, so that `2 ms` needs no inner quotes."""
    keys = {key: _value(text) for key, text in pairs("--set", given).items()}
    return keys | {f"prices.{name}": text for name, text in pairs("--price", prices).items()}


def varied(given: list[str] | None) -> dict[str, list[object]]:
    """The values of each KEY=A,B. A comma within quotes, brackets or braces parts nothing."""
    found: dict[str, list[object]] = {}
    for each in given or []:
        ((key, text),) = pairs("--vary", [each]).items()
        parts = _between_commas(text)
        if key in found:
            raise InputError(f"--vary {key} is given twice. List all its values in one: {key}=A,B.")
        if not all(parts):
            raise InputError(f"--vary {each!r}: a value is missing beside a comma.")
        if len(parts) == text.count(",") + 1 and _THOUSANDS.search(text):
            raise InputError(
                f"--vary {each!r}: commas part the values, so write thousands without: 4000/s."
            )
        found[key] = [
            [_value(x.strip()) for x in part.split(":")] if ":" in key else _value(part)
            for part in parts
        ]
    return found


def model(given: str) -> Any:
    """A name or a file, a list of stages, or the counts of a coarse model: macs=1e9,params=6e6."""
    if re.match(r"""\[\s*["'{]""", given):
        return _value(given)
    is_table = re.match(r"(macs|params)\s*=", given)
    return (
        {k: _value(v) for k, v in pairs("MODEL", given.split(",")).items()} if is_table else given
    )


def listed(given: list[str] | None) -> list[str]:
    """The values of an option that may be repeated, or given once with commas."""
    return [part for text in given or [] for part in _between_commas(text)]


def length(option: str, given: str | None) -> Any:
    """A number, or a distribution: p50=800,p99=3500, with or without a scenario's braces."""
    if given is None or "=" not in given:
        return given and _value(given)
    return {k: _value(v) for k, v in pairs(option, listed([given.strip("{ }")])).items()}


def shapes(given: list[str] | None) -> dict[str, int | list[int]]:
    found: dict[str, int | list[int]] = {}
    for name, text in pairs("--shape", given).items():
        parts = [part.strip() for part in re.split("[x,]", text.lower().strip("[]()"))]
        if not all(part.isdecimal() for part in parts):
            raise InputError(f"--shape {name}={text}: give a size like 224, or 1x3x224x224.")
        found[name] = [int(part) for part in parts] if len(parts) > 1 else int(parts[0])
    return found


def _between_commas(text: str) -> list[str]:
    parts, start, depth = [], 0, 0
    for mark in _QUOTED_OR_MARK.finditer(text):
        depth += (mark[0] in "[{") - (mark[0] in "]}")
        if mark[0] == "," and depth <= 0:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()]


def _value(text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
