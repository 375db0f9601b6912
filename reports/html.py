"""report.html: one file that needs nothing else."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from cyclebed.reports import plots, timelines, words
from cyclebed.reports.recording import Recording
from cyclebed.reports.resources import by_kind, in_use
from cyclebed.sim import units


def render(summary: Mapping[str, Any], recording: Recording) -> str:
    environment = Environment(
        loader=PackageLoader("cyclebed.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "time_ms": words.time_ms,
        "percent": words.percent,
        "significant": units.significant,
        "size": units.format_size,
        "amount": units.format_count,
    }
    is_profile = "operators" in summary
    with plots.style():
        inside = timelines.Inside(recording) if recording.instructions else None
        has_history = bool(recording.history.by_resource) and not is_profile
        return environment.get_template("report.html.jinja").render(
            summary=summary,
            is_profile=is_profile,
            words=words,
            heat_rows=plots.HEAT_ROWS,
            kinds=by_kind(summary["resources"]),
            in_use=in_use(summary["resources"]),
            latency_plots={
                each.name: _inline(plots.latency(each))
                for each in recording.requests
                if summary["workloads"][each.name]["completed"] and not is_profile
            },
            heat_map=_inline(plots.utilization(recording) if has_history else None),
            calls=_inline(timelines.calls(recording)),
            inside=inside,
            whole=_inline(inside.whole() if inside else None),
            close_up=_inline(inside.close_up() if inside else None),
        )


def _inline(figure: Figure | None) -> Markup:
    return Markup(plots.svg(figure) if figure else "")  # matplotlib has escaped the text in it
