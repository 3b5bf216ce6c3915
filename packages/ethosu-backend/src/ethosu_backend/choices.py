"""Reads a name that a user has typed."""

import difflib
from collections.abc import Collection

from tosa_opt import BackendError


def choose(what: str, typed: str, names: Collection[str]) -> str:
    """The one of `names` that was typed, in any letter case. Raises `BackendError` with the nearest if none was."""
    wanted = typed.strip().lower()
    if (found := next((name for name in names if name.lower() == wanted), None)) is not None:
        return found
    nearest = max(names, key=lambda name: difflib.SequenceMatcher(None, name.lower(), wanted).ratio())
    raise BackendError(f"Unknown {what} {typed!r}. Did you mean {nearest}? Choose from {', '.join(names)}.")
