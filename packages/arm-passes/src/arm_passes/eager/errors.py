"""Describes errors that arise while the user's own code runs."""

import os
import traceback
from pathlib import Path

import torch

_LIBRARIES = (Path(torch.__file__).parent, Path(os.__file__).parent, Path(__file__).parents[1])


def describe_error(error: BaseException, *libraries: Path) -> str:
    """The error's first line, and the innermost line of the user's own code. `libraries` are not the user's."""
    foreign = ("<", *map(str, (*_LIBRARIES, *libraries)))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(foreign)]
    place = f" (at {frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    first_line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}{place}."
