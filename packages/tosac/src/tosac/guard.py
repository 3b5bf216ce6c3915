"""The boundary between users and the layers below."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from arm_passes import ArmPassError
from exir_schema import ExirError
from tosa_spec import TosaError
from tosac.errors import TosacError

# While it traces, torch.export patches nn.Module for the whole process, so threads take turns.
_TORCH_LOCK = threading.RLock()


@contextmanager
def guarded() -> Iterator[None]:
    """Keeps other threads out, and turns the layers' errors into `TosacError`."""
    try:
        with _TORCH_LOCK:
            yield
    except (ArmPassError, ExirError, TosaError) as error:
        raise TosacError(str(error)) from error


@contextmanager
def about(method: str | None) -> Iterator[None]:
    """Says which method an error concerns."""
    try:
        yield
    except (ArmPassError, TosacError) as error:
        if method is None:
            raise
        raise TosacError(f"In method {method}: {error}") from error


@contextmanager
def old_objects_ignored() -> Iterator[None]:
    """One full garbage collection through torch's own objects takes longer than compiling a small model."""
    if gc.get_freeze_count():  # the user's program manages this itself
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
