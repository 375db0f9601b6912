"""The pages of studies. Each has a module here, and a template, of its name.

The module has `print_summary(out, summary)` for the terminal, and `figures(summary)`, which gives
the template's matplotlib figures by name.
"""

from importlib import import_module
from types import ModuleType

from cyclebed.reports.summary import Table


def page_of(summary: Table) -> ModuleType:
    return import_module(f"{__name__}.{summary['study']}")


def render_study(summary: Table, charts: Table | None = None) -> str:
    from cyclebed.reports import html
    from cyclebed.reports.plots import style  # matplotlib is slow to import

    page = page_of(summary)
    with style.style():
        figures = {name: html.inline(figure) for name, figure in page.figures(summary).items()}
    template = html.environment().get_template(f"{summary['study']}.html.jinja")
    return template.render(summary=summary, charts=charts, figures=figures, page=page)
