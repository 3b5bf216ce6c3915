"""A reason to distrust a program's results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

_LISTED = 3


@dataclass(frozen=True)
class Finding:
    """The message says what is wrong, why, and what to do."""

    kind: Literal[
        "poor_output",
        "missed_target",
        "constant_calibration",
        "outlier_sample",
        "nan_weights",
        "nan_output",
        "eager_mismatch",
        "program_fails",
    ]
    message: str


def listed(words: Sequence[object]) -> str:
    *first, last = [*map(str, words[:_LISTED]), *[f"{len(words) - _LISTED} more"] * (len(words) > _LISTED)]
    return f"{', '.join(first)} and {last}" if first else last
