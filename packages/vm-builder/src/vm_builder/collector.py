"""Keeping Python's cycle collector out of passes over long functions."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A pass makes a few objects for each instruction and no garbage, so walking them again and again is wasted."""
    resume = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    try:
        yield
    finally:
        resume()
