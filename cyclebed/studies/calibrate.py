"""`cyclebed.calibrate`: fit a machine's figures to measurements."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cyclebed.devices import catalog
from cyclebed.reports import folder
from cyclebed.reports.study import Study
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import ticks
from cyclebed.studies.calibration import (
    cards,
    catalog_fit,
    machine_files,
    reading,
    scores,
    unknowns,
)
from cyclebed.studies.calibration.fitting import Fit
from cyclebed.studies.calibration.measurement import Measurement
from cyclebed.studies.calibration.predictor import Predictor
from cyclebed.studies.calibration.unknowns import Values
from cyclebed.studies.progress import Progress

_LEAST_NOISE = 0.004  # a user's rows are believed this closely, unless they cannot all be met

_FAR = 10  # times its start


def calibrate(
    file: str | Path | None = None,
    *,
    on: str | Path | None = None,
    out: str | Path | None = None,
    set: Mapping[str, object] | None = None,
) -> Study:
    """Fit each machine of a file of measurements. `on` is one to take the place of them all.

    `out` is a .toml file for the fitted machine, or a folder for it and the report. Without a file,
    this is the catalog's own fit to the published measurements, which gives no machine file. `set`
    is as for `validate`.
    """
    if file is None and (on or set):
        raise InputError("--on and --set are for your own FILE of measurements.")
    rows, skipped, warnings = reading.read_file(file, on, set, may_assume=False)
    if not rows:
        raise InputError(f"{file}: every row is skipped. For {skipped[0].id}, {skipped[0].reason}.")
    specs = {row.machine: row.spec for row in rows} if file else {}
    target = Path(out).expanduser() if out else None
    paths = _destinations(target, [spec.name for spec in specs.values()])

    values: dict[unknowns.Unknown, object] = {}
    with Progress("fitting") as progress, Predictor(progress.advance) as predictor:
        for machine in specs:
            values |= _fit_machine(predictor, [row for row in rows if row.machine == machine])
        for chip in () if file else unknowns.of_catalog():
            values |= catalog_fit.fit_chip(predictor, chip, rows)
        entries = [entry for row in rows for entry in _entries(predictor, row, values)]
    figures = [_figure(unknown, written) for unknown, written in values.items()]
    summary = {
        "file": file and str(file),
        **_errors(entries),
        "figures": figures,
        "machines": [
            _machine(
                machine, spec.name, Path(file or "").name, figures, entries, paths.get(spec.name)
            )
            for machine, spec in specs.items()
        ],
        "rows": entries,
        "skipped": [each._asdict() for each in skipped],
        "warnings": warnings + predictor.warnings + _doubts(values),
    }
    study = Study("calibration", summary, entries)
    for each in summary["machines"] if target else ():
        machine_files.write(Path(each["file"]), each["toml"])
    if target and not is_machine_file(target):
        study.save(target)
    return study


def is_machine_file(out: Path) -> bool:
    return out.suffix.lower() == ".toml"


def _destinations(out: Path | None, machines: Sequence[str]) -> dict[str, Path]:
    """Checked before the fit, not after it."""
    if out is None:
        return {}
    paths = {name: out / f"{name}-calibrated.toml" for name in machines}
    if not is_machine_file(out):
        folder.check(out, (folder.SUMMARY, "table.csv", "report.html"))
    elif len(machines) == 1:
        paths = {machines[0]: out}
    else:
        raise InputError(f"{out} can hold one machine, but these rows fit several. Give a folder.")
    for path in paths.values():
        machine_files.check_free(path)
    return paths


def _fit_machine(predictor: Predictor, rows: Sequence[Measurement]) -> Values:
    """The figures that have moved. Rows that cannot all be met are believed less, and move less."""
    servers = dict.fromkeys(row.server for row in rows)
    movable = unknowns.of_machine(rows[0].machine, rows[0].spec, servers)
    fixed = cards.unmeasured({row.model for row in rows})
    fit = Fit(predictor, rows, [each for each in movable if each.key not in fixed])
    values = fit.solve(_LEAST_NOISE)
    if (noise := fit.leftover()) > 2 * _LEAST_NOISE:
        values = fit.solve(noise)
    return {unknown: written for unknown, written in values.items() if written != unknown.start}


def _entries(predictor: Predictor, row: Measurement, values: Values) -> list[dict[str, Any]]:
    after = predictor.predict(row, unknowns.with_values(row.spec, row.machine, values))
    return [
        entry | {"predicted_before": old["predicted"], "error_before": old["error"]}
        for entry, old in zip(
            scores.entries(row, after), scores.entries(row, predictor.predict(row)), strict=True
        )
    ]


def _errors(entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    main = [entry for entry in entries if entry["main"]]
    before = [{"error": entry["error_before"]} for entry in main]
    return {"before": scores.score(before), "after": scores.score(main)}


def _figure(unknown: unknowns.Unknown, written: object) -> dict[str, Any]:
    figure = catalog.load(unknown.machines[0]).figures[unknown.key]
    return {
        "key": unknown.key,
        "machines": list(unknown.machines),
        "origin": figure.origin,
        "before": figure.written,
        "after": written,
    }


def _machine(
    machine: str,
    name: str,
    origin: str,
    figures: Sequence[Mapping[str, Any]],
    entries: Sequence[Mapping[str, Any]],
    path: Path | None,
) -> dict[str, Any]:
    errors = _errors([entry for entry in entries if entry["machine"] == name])
    before, after = (errors[when]["median_error"] for when in ("before", "after"))
    words = f"On the rows that were fitted, the median error was {before:.1%} and is {after:.1%}."
    own = [figure for figure in figures if machine in figure["machines"]]
    toml = machine_files.text(machine, origin, words, own)
    return {"machine": name, **errors, "file": path and str(path), "toml": toml}


def _doubts(values: Values) -> list[str]:
    doubts = []
    for unknown, written in values.items():
        if written in [unknown.written(bound, 3) for bound in unknown.bounds]:
            doubts.append(
                f"{unknown.key} has stopped at {written}, the edge of what is plausible. Check the "
                "rows' units, batch and cores."
            )
        elif unknown.key.endswith(".host_prompt") and ticks(str(written)) > _FAR * ticks(
            str(unknown.start)
        ):
            doubts.append(
                f"{unknown.key} has risen to {written}, a cost that is the same for any prompt. If "
                "the time is really the device's, longer prompts will be predicted too fast. Add a "
                "row with another length."
            )
    return doubts
