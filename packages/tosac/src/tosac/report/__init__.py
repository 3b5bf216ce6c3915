"""What became of a model: as text, as JSON and as an HTML page."""

from tosac.report.collect import build_report
from tosac.report.report import Report

__all__ = ["Report", "build_report"]
