"""The report as one HTML page, with no scripts and nothing to fetch."""

from tosac.report import summary
from tosac.report.records import Content


def render_page(report: Content) -> str:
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
