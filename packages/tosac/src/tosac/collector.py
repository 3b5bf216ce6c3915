"""Keeps Python's garbage collector away from torch's objects. A pass through them outlasts a small compile."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

SECONDS_BETWEEN_PASSES = 8.0

_seconds_hidden = 0.0


@contextmanager
def old_objects_ignored() -> Iterator[None]:
    """Hides existing objects from the collector. Only one thread at a time may be inside.

    Earlier compiles' graphs are garbage among those objects, and they hold whole models. A program that compiles in a
    loop would never free them, so every few seconds of compiling pay for one full pass.
    """
    global _seconds_hidden
    if gc.get_freeze_count():  # the user's program manages this itself
        yield
        return
    if _seconds_hidden >= SECONDS_BETWEEN_PASSES and gc.isenabled():
        gc.collect()
        _seconds_hidden = 0.0
    start = time.process_time()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        _seconds_hidden += time.process_time() - start
