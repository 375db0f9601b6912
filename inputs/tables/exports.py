"""What monitoring systems and web servers write: CloudWatch, Prometheus, nginx and ALB."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from cyclebed.sim.errors import InputError

_NGINX = re.compile(r'(?:[^\s,;"]+ +){1,4}- \S+ \[(\d\d/\w{3}/\d{4}:[^\]]+|\d{4}-[^\]]+)\]')
# An ALB line starts with the time of the answer. Newer ones go on to give that of the request.
_ALB = re.compile(r'^(?:\w+ )?(\d{4}-\S+Z) \S+ \S+:\d+ (?:.*" \S+ (\d{4}-\S+Z) ")?')


def log_record(line: str) -> dict[str, Any]:
    found = _ALB.match(line) or _NGINX.match(line)
    return {"timestamp": found[found.lastindex or 1]} if found else {}


def is_export(text: str) -> bool:
    is_marked = re.match(r'\{.*"(Datapoints|MetricDataResults|resultType|errorType)"', text)
    return bool(is_marked) and "\n{" not in text


def frame(path: Path, text: str, decoder: json.JSONDecoder) -> pd.DataFrame:
    """The table in a JSON document."""
    try:
        document = decoder.decode(text)
        if isinstance(document, list):
            return pd.json_normalize(document)
        if "Datapoints" in document:
            return _statistics(document)
        if "MetricDataResults" in document:
            return _metric_data(path, document)
        series = document["data"]["result"]
        return _by_time([(_name(x["metric"]), dict(x["values"])) for x in series])
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path}: this is not JSON Lines, a list of objects, CloudWatch's metrics or the "
            f"answer to Prometheus's query_range ({type(error).__name__}: {error!s:.100})."
        ) from None


def _by_time(series: list[tuple[str, dict[str, str]]]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(points for _, points in series)))
    return frame.set_axis([name for name, _ in series], axis=1).reset_index(names="timestamp")


def _metric_data(path: Path, document: dict[str, Any]) -> pd.DataFrame:
    if document.get("NextToken"):
        raise InputError(f"{path}: it has a NextToken, so it is only a page of the metrics.")
    series: dict[str, tuple[str, dict[str, str]]] = {}
    for page in document["MetricDataResults"]:
        points = series.setdefault(page.get("Id", page["Label"]), (page["Label"], {}))[1]
        points.update(zip(page["Timestamps"], page["Values"], strict=True))
    return _by_time(list(series.values()))


def _statistics(document: dict[str, Any]) -> pd.DataFrame:
    """Of a count, only the Sum is the load: the Average of RequestCount is always 1."""
    points = pd.DataFrame(document["Datapoints"] or {"Timestamp": []}).set_index("Timestamp")
    unit = points.pop("Unit").iloc[0] if "Unit" in points else "Count"
    points = points[["Sum"]] if "Sum" in points and unit == "Count" else points
    names = {
        x: f"{document.get('Label', '')} {x} ({unit})".removesuffix(" (Count)") for x in points
    }
    return points.rename(columns=names).reset_index()


def _name(labels: dict[str, str]) -> str:
    pairs = ",".join(f"{key}={value}" for key, value in labels.items() if key != "__name__")
    return f"{labels.get('__name__', 'value')}{{{pairs}}}".removesuffix("{}")
