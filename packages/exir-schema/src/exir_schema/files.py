"""Mapping a file to read it, and replacing one atomically."""

import mmap
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from exir_schema.errors import FormatError
from exir_schema.wire import Blob, byte_view

StrPath: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = bytes | bytearray | memoryview | StrPath

_MOST_COPIED = 64 << 20


def view_of(source: Source) -> memoryview:
    """A read-only view of the bytes or of the file. A mapping lasts as long as any view of it.

    A view of a mapped file changes, or kills the process, if anyone overwrites that file. So only a huge one is mapped.
    """
    if not isinstance(source, str | os.PathLike):
        return byte_view(memoryview(source)).toreadonly()
    with open(source, "rb") as file:
        if (size := os.fstat(file.fileno()).st_size) == 0:  # Neither an empty file nor a pipe can be mapped.
            return memoryview(file.read())
        if size <= _MOST_COPIED:
            copy = mmap.mmap(-1, size)  # It starts a page, as the file does.
            return memoryview(copy)[: file.readinto(copy)].toreadonly()
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


@contextmanager
def naming(source: Source, suffix: str) -> Iterator[None]:
    """Adds the file's name to a FormatError."""
    try:
        yield
    except FormatError as error:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"
        raise FormatError(f"{name} is not a valid {suffix} file: {error}") from None


def replace_file(path: StrPath, pieces: Iterable[Blob]) -> None:
    """Streams the pieces to `path`. On any failure, a file that was there stays as it was."""
    if Path(path).exists() and not Path(path).is_file():  # A device or pipe must not be replaced by a file.
        with open(path, "wb") as stream:
            stream.writelines(pieces)
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(temporary, "xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
