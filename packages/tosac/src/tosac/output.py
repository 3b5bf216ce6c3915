"""Writing results: a file is replaced whole or stays as it was."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from exir_schema import replace_file
from tosac.errors import TosacError

StrPath = str | os.PathLike[str]


@contextmanager
def writing(path: StrPath) -> Iterator[Path]:
    """Makes the file's folder, and explains a failure to write."""
    file = Path(path).expanduser()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        yield file
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, or write elsewhere" if full else "Choose a file in a folder that you can write to"
        raise TosacError(f"Cannot write {file}: {error.strerror}. {remedy}.") from error


def write_file(path: StrPath, data: bytes) -> None:
    with writing(path) as file:
        replace_file(file, [data])
