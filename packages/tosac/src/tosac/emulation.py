"""exir-firmware's virtual board, with the errors that users of tosac catch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import exir_firmware
from exir_schema import ExirError
from tosac.errors import TosacError
from tosac.output import StrPath

__all__ = ["Board", "FirmwareError", "virtual_board"]


class FirmwareError(TosacError):
    """One of the firmware's functions returned `status`."""

    def __init__(self, error: exir_firmware.StatusError) -> None:
        super().__init__(str(error))
        self.status = error.status


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except exir_firmware.StatusError as error:
        raise FirmwareError(error) from error
    except ExirError as error:
        raise TosacError(str(error)) from error


class Board(exir_firmware.Board):
    """A running firmware, whose failures are `TosacError`s."""

    init = _translated()(exir_firmware.Board.init)
    layers = _translated()(exir_firmware.Board.layers)
    main = _translated()(exir_firmware.Board.main)
    method = _translated()(exir_firmware.Board.method)
    method_allocator_used = _translated()(exir_firmware.Board.method_allocator_used)
    reset = _translated()(exir_firmware.Board.reset)
    run = _translated()(exir_firmware.Board.run)
    self_test = _translated()(exir_firmware.Board.self_test)


@contextmanager
def virtual_board(
    folder: StrPath,
    *,
    executorch: StrPath | None = None,
    flatc: StrPath | None = None,
    build: StrPath | None = None,
    timeout: float = 60,
    npu: Callable[[exir_firmware.Job], bytes] | None = None,
    driver: StrPath | None = None,
    main: StrPath | None = None,
    defines: Sequence[str] = (),
) -> Iterator[Board]:
    """Builds the folder that `save_firmware` wrote, and starts it. The options are those of `tosac emulate`."""
    starting = Board.started(
        folder,
        executorch=executorch,
        flatc=flatc,
        build=build,
        timeout=timeout,
        npu=npu,
        driver=driver,
        main=main,
        defines=defines,
    )
    with _translated(), starting as board:
        yield board
