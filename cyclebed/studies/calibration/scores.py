"""Predictions beside measurements, as the rows of a study, and their errors in sum."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any

from cyclebed.studies.calibration.measurement import Measurement

Entry = Mapping[str, Any]

NEAR = 0.35


def entries(row: Measurement, predicted: Mapping[str, float]) -> list[dict[str, Any]]:
    """One for each figure of the row."""
    return [
        {
            "id": row.id,
            "metric": metric,
            "measured": measured,
            "predicted": predicted[metric],
            "error": predicted[metric] / measured - 1,
            "machine": row.spec.name,
            "model": row.model,
            "simulated_as": row.simulated_as,
            "family": row.family,
            **({"server": row.server, "loaded": row.is_loaded} if row.server else {}),
            "architecture": row.architecture,
            "main": metric in row.main_metrics,
        }
        for metric, measured in row.measured.items()
    ]


def score(rows: Sequence[Entry]) -> dict[str, Any]:
    errors = [abs(row["error"]) for row in rows]
    return {
        "figures": len(errors),
        "median_error": median(errors),
        "worst_error": max((row["error"] for row in rows), key=abs),
        "within_35_percent": fmean(error <= NEAR for error in errors),
    }


def grouped(rows: Sequence[Entry], *keys: str) -> dict[tuple[Any, ...], list[Entry]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def scores_by(rows: Sequence[Entry], *keys: str) -> list[dict[str, Any]]:
    """Of the main figures, for each combination of those keys."""
    groups = grouped([row for row in rows if row["main"]], *keys)
    return [dict(zip(keys, values, strict=True)) | score(group) for values, group in groups.items()]
