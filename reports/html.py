"""report.html: one file that needs nothing else."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from cyclebed.reports import wording
from cyclebed.reports.findings import networks, verdict
from cyclebed.reports.metrics.resources import by_kind, in_use
from cyclebed.reports.plots import figures, style
from cyclebed.reports.plots.charts import MOST_WORKLOADS
from cyclebed.sim import units
from cyclebed.sim.text import printable, shortened


def environment() -> Environment:
    made = Environment(
        loader=PackageLoader("cyclebed.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    made.globals["wording"] = wording
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    made.filters |= {
        "time_ms": wording.time_ms,
        "percent": wording.percent,
        "significant": units.significant,
        "size": units.format_size,
        "amount": units.format_count,
        "grouped": "{:,}".format,
    }
    return made


def render(summary: Mapping[str, Any], charts: Mapping[str, Any] | None) -> str:
    """Without its charts, a page has only what the summary holds."""
    drawn: defaultdict[tuple[str, str], list[Markup]] = defaultdict(list)
    with style.style():
        for plot in figures.of(summary, charts) if charts else ():
            drawn[plot.section, plot.subject].append(inline(plot.figure))
    resources = summary["resources"]
    template = environment().get_template("report.html.jinja")
    return template.render(
        summary=summary,
        charts=charts,
        is_profile="operators" in summary,
        verdict=verdict,
        networks=networks,
        shortened=shortened,
        plots=drawn,
        most_workloads=MOST_WORKLOADS,
        kinds=by_kind(resources),
        compute_units=[
            (x, resources[x]) for x in in_use(resources) if resources[x]["kind"] == "cu"
        ],
        palette=style.PALETTE,
        shades=[to_hex(colormaps["Blues"](percent / 100)) for percent in range(101)],
    )


def inline(figure: Figure | None) -> Markup:
    text = style.svg(figure) if figure else ""
    return Markup(printable(text))  # matplotlib has escaped the text in it


def framed(page: str) -> str:
    """For a notebook: in a frame, whose styles and scripts keep to themselves."""
    style = "width: 100%; height: 44rem; border: 1px solid #dde2e8; background: #fff"
    frame = Markup(
        '<iframe title="cyclebed" sandbox="allow-scripts" style="{}" srcdoc="{}"></iframe>'
    )
    return str(frame.format(style, page))
