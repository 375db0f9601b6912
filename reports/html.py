"""report.html: one file that needs nothing else."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from cyclebed.reports import plots, timelines, words
from cyclebed.reports.metrics import Requests
from cyclebed.reports.recording import Recording
from cyclebed.reports.resources import by_kind, in_use
from cyclebed.sim import units
from cyclebed.sim.requests import Status


def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("cyclebed.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals["words"] = words
    made.filters |= {
        "time_ms": words.time_ms,
        "percent": words.percent,
        "significant": units.significant,
        "size": units.format_size,
        "amount": units.format_count,
    }
    return made


def render(summary: Mapping[str, Any], recording: Recording) -> str:
    is_profile = "operators" in summary
    resources = summary["resources"]
    used = in_use(resources)
    with plots.style():
        inside = timelines.Inside(recording) if recording.instructions else None
        has_history = bool(recording.history.by_resource) and not is_profile
        return (
            environment()
            .get_template("report.html.jinja")
            .render(
                summary=summary,
                is_profile=is_profile,
                heat_rows=plots.HEAT_ROWS,
                kinds=by_kind(resources),
                resources_used=len(recording.history.by_resource),
                compute_units=[
                    (name, resources[name]) for name in used if resources[name]["kind"] == "cu"
                ],
                workload_plots={
                    each.name: inline(None if is_profile else _workload_plot(each, recording))
                    for each in recording.requests
                },
                heat_map=inline(plots.utilization(recording) if has_history else None),
                calls=inline(timelines.calls(recording)),
                inside=inside,
                whole=inline(inside.whole() if inside else None),
                close_up=inline(inside.close_up() if inside else None),
            )
        )


def _workload_plot(requests: Requests, recording: Recording) -> Figure | None:
    series = recording.series[requests.name]
    if series.by_resource:
        return plots.levels(series, recording.warmup_ps) if recording.now_ps else None
    return plots.latency(requests) if requests.having(Status.COMPLETED).any() else None


def inline(figure: Figure | None) -> Markup:
    return Markup(plots.svg(figure) if figure else "")  # matplotlib has escaped the text in it
