"""Writing a program with other files: those of one request are all replaced whole, or all stay as they were."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from exir_schema.errors import ExirError
from exir_schema.files import StrPath, replace_file


def expanded(path: StrPath) -> Path:
    """The path with its home folder spelled out. As in a shell, `~name` stays as it is unless that is a user."""
    return Path(os.path.expanduser(path))


class Changes:
    """The files of one request. The new ones wait beside their places until all of them are on disk."""

    def __init__(self) -> None:
        self._waiting: dict[Path, Path | None] = {}
        self._new_folders: list[Path] = []

    def stage(self, file: Path) -> Path:
        """Where to write what will replace `file`."""
        if file.exists() and not file.is_file():  # a device or a pipe is written to, not replaced
            return file
        target = Path(os.path.realpath(file))
        if self._waiting.get(target):
            raise ExirError(f"Writing {file} would overwrite another file of this command. Choose another name.")
        self._new_folders += reversed([folder for folder in target.parents if not folder.exists()])
        target.parent.mkdir(parents=True, exist_ok=True)
        self._waiting[target] = staged = _beside(target, "new")
        return staged

    def remove(self, file: Path) -> None:
        self._waiting.setdefault(file.parent.resolve() / file.name, None)

    def commit(self) -> None:
        """An old file is only set aside until the last new one is in place. A single file is swapped in one step."""
        set_aside = []
        with ExitStack() as undo:
            for target, staged in self._waiting.items():
                with _explained(target):
                    if staged and target.exists():
                        shutil.copymode(target, staged)
                    if not os.path.lexists(target):
                        undo.callback(target.unlink, missing_ok=True)
                    elif len(self._waiting) > 1 or not staged:
                        set_aside.append(target.replace(_beside(target, "old")))
                        undo.callback(set_aside[-1].replace, target)
                    if staged:
                        staged.replace(target)
            undo.pop_all()
        self._waiting, self._new_folders = dict(zip(set_aside, set_aside, strict=True)), []

    def clean_up(self) -> None:
        for leftover in filter(None, self._waiting.values()):
            leftover.unlink(missing_ok=True)
        for folder in reversed(self._new_folders):
            with suppress(OSError):
                folder.rmdir()


_CHANGES = ContextVar[Changes | None]("changes", default=None)


@contextmanager
def all_or_nothing() -> Iterator[Changes]:
    """Whatever is written inside takes effect at the end of the outermost such block, unless that fails."""
    if outer := _CHANGES.get():
        yield outer
        return
    token = _CHANGES.set(changes := Changes())
    try:
        yield changes
        changes.commit()
    finally:
        _CHANGES.reset(token)
        changes.clean_up()


@contextmanager
def writing(path: StrPath) -> Iterator[Path]:
    """Gives the file to write in place of `path`. Makes its folder, and explains a failure."""
    file = expanded(path)
    with all_or_nothing() as changes, _explained(file):
        yield changes.stage(file)


def write_file(path: StrPath, data: bytes) -> None:
    """Replaces the file atomically, together with the others of an enclosing `all_or_nothing`."""
    with writing(path) as file:
        replace_file(file, [data])


def _beside(file: Path, suffix: str) -> Path:
    return file.with_name(f".{secrets.token_hex(8)}.{suffix}")


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, or write elsewhere" if full else "Choose a file in a folder that you can write to"
        raise ExirError(f"Cannot write {file}: {error.strerror}. {remedy}.") from error
