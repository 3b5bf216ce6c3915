"""The error for a program that is too inaccurate to hand over."""

from tosac.errors import TosacError
from tosac.report.report import Report


class AccuracyError(TosacError):
    """The program's results could not be trusted, so there is none. `report` describes the one that was refused."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[type["AccuracyError"], tuple[str, Report]]:
        return type(self), (str(self), self.report)
