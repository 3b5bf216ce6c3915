"""What became of a model: as text, as JSON and as an HTML page."""

from tosac.report.collect import build_report
from tosac.report.refusal import AccuracyError
from tosac.report.report import Report

__all__ = ["AccuracyError", "Report", "build_report"]
