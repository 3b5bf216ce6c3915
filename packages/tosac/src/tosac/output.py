"""Writing results: the files of one request are all replaced whole, or all stay as they were."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import exir_schema
from tosac.errors import TosacError

StrPath = str | os.PathLike[str]


@contextmanager
def saving() -> Iterator[None]:
    """What is written inside takes effect at the end of the outermost such block. A failure is a `TosacError`."""
    try:
        with exir_schema.all_or_nothing():
            yield
    except exir_schema.ExirError as error:
        raise TosacError(str(error)) from error


def write_file(path: StrPath, data: bytes) -> None:
    with saving():
        exir_schema.write_file(path, data)
