"""The exceptions of this package."""


class TosaError(Exception):
    """A graph, file or text that is malformed, or past one of the stated limits."""


class UnpredictableError(TosaError):
    """A run met values for which TOSA defines no result, such as an overflow."""
