"""report.html: one file that needs nothing else."""

from collections import defaultdict
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from cyclebed.reports import conditions, wording
from cyclebed.reports.findings import networks, verdict
from cyclebed.reports.metrics.resources import by_kind, in_use
from cyclebed.reports.plots import figures, style
from cyclebed.reports.plots.charts import MOST_WORKLOADS
from cyclebed.reports.plots.timelines import LONGEST_NAME
from cyclebed.reports.summary import RunSummary, Table, is_profile
from cyclebed.reports.terminal import MOST_DESCRIBED
from cyclebed.reports.views import view_of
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
    shades = [to_hex(colormaps["Blues"](percent / 100)) for percent in range(101)]
    made.globals |= {"wording": wording, "shades": shades, "most_described": MOST_DESCRIBED}
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    made.filters |= {
        "time_ms": wording.time_ms,
        "percent": wording.percent,
        "significant": units.significant,
        "size": units.format_size,
        "amount": units.format_count,
        "money": wording.money,
        "coded": _coded,
        "grouped": "{:,}".format,
    }
    return made


def _coded(text: str) -> Markup:
    """What stands between backticks is set as code."""
    parts = printable(text).split("`")
    return Markup().join(
        Markup("<code>{}</code>").format(x) if n % 2 else x for n, x in enumerate(parts)
    )


def render(summary: RunSummary, charts: Table | None) -> str:
    """Without its charts, a page has only what the summary holds."""
    drawn: defaultdict[tuple[str, str], list[Markup]] = defaultdict(list)
    with style.style():
        for plot in figures.of(summary, charts) if charts else ():
            drawn[plot.section, plot.subject].append(inline(plot.figure))
    resources = summary["resources"]
    timeline = charts and charts["timeline"]
    bars = {name: index for index, name in enumerate(timeline["names"] if timeline else ())}
    jinja = environment()

    def load(template: str | Path) -> Template:
        if isinstance(template, Path):
            return jinja.from_string(template.read_text(encoding="utf-8"))
        return jinja.get_template(template)

    return load("report.html.jinja").render(
        summary=summary,
        charts=charts,
        is_profile=is_profile(summary),
        view_of=view_of,
        load=load,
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
        conditions=conditions.of(summary["scenario"]),
        bar_of=lambda name: bars.get(shortened(name, LONGEST_NAME)),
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
