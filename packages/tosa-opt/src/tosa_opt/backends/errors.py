"""The errors of back ends."""

from tosa_spec import Operator


class BackendError(Exception):
    """A back end's tool is missing or wrongly configured, or it was given what it cannot take."""


class BackendRejected(BackendError):
    """A back end cannot compile this graph right, but might compile another. `culprit` is the operator, if known."""

    def __init__(self, reason: str, culprit: Operator | None = None) -> None:
        super().__init__(reason)
        self.culprit = culprit
