"""The report as one HTML page, with no scripts and nothing to fetch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tosac.report import summary

if TYPE_CHECKING:
    from tosac.report.report import Report


def render_page(report: Report) -> str:
    import jinja2  # Most compilations never need it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tosac", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["grouped"] = "{:,}".format
    return environment.get_template("page.html").render(report=report, summary=summary)
