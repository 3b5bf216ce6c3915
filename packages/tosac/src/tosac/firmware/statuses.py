"""What firmware's functions return, besides 0 and the errors of ExecuTorch's runtime."""

from typing import NamedTuple

from tosac.names import BAD_INDEX, DIVISION_BY_ZERO, NOT_LOADED

NPU_FAILED = "the NPU's driver failed"


class Status(NamedTuple):
    """`macro` follows the firmware's name in its header."""

    number: int
    macro: str
    reason: str
    is_plain: bool = True
    """Whether only firmware without a runtime returns it."""


STATUSES = (
    Status(-1, "DAMAGED_PROGRAM", "the program's bytes are damaged", is_plain=False),
    Status(-2, "WRONG_OUTPUT", "an output is wrong", is_plain=False),
    Status(-3, "NPU_FAILED", NPU_FAILED),
    Status(-4, "BAD_INDEX", BAD_INDEX),
    Status(-5, "DIVISION_BY_ZERO", DIVISION_BY_ZERO),
    Status(-6, "NOT_INITIALIZED", NOT_LOADED),
)


def fail(reason: str) -> str:
    """The C statement that ends a run for that reason."""
    return next(f"return {status.macro};" for status in STATUSES if status.reason == reason)
