"""`tosac emulate`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tosac.cli.arguments import check_outputs
from tosac.cli.batches import InputsOption, MethodOption, OutputOption, run_batches
from tosac.errors import TosacError

if TYPE_CHECKING:
    from torch import Tensor

    from exir_firmware import Layer
    from tosac.emulation import Board


def emulate_command(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that compile --firmware wrote.")],
    inputs: InputsOption = None,
    method: MethodOption = None,
    output: OutputOption = None,
    executorch: Annotated[
        Path | None, Option(metavar="DIR", envvar="EXECUTORCH_ROOT", help="An ExecuTorch checkout, for that runtime.")
    ] = None,
    flatc: Annotated[Path | None, Option(metavar="FILE", envvar="FLATC", help="FlatBuffers' compiler, for it.")] = None,
    build: Annotated[Path | None, Option(metavar="DIR", help="Keep the build here, so that the next is quick.")] = None,
    timeout: Annotated[float, Option(metavar="S", help="Stop firmware that is silent for this long.")] = 60,
    driver: Annotated[Path | None, Option(metavar="DIR", help="The sources of Arm's driver, to run with it.")] = None,
    main: Annotated[Path | None, Option(metavar="FILE", help="Run this C file's main, not the self-test.")] = None,
    define: Annotated[list[str] | None, Option(metavar="MACRO[=VALUE]", help="Build with it. May be repeated.")] = None,
    layers: Annotated[int, Option(metavar="N", min=0, help="List this many of the CPU's longest layers.")] = 20,
) -> None:
    """Build firmware, and run its self-test or your inputs on its virtual Cortex-M, with a simulated NPU."""
    check_outputs([output], inputs or [])
    if output and not inputs and not method:
        raise TosacError("The self-test has no results to save. Give --inputs too, or drop --output.")
    if main and (inputs or method):
        raise TosacError("A main makes its own calls. Drop --inputs and --method, or --main.")

    from tosac.emulation import virtual_board

    with virtual_board(
        folder,
        executorch=executorch,
        flatc=flatc,
        build=build,
        timeout=timeout,
        driver=driver,
        main=main,
        defines=define or (),
    ) as board:
        if main:
            _run_main(board)
            return
        if inputs or method:
            board.init()
            names = method or [board.method().name]
            runners = {name: _BoardRunner(board, name) for name in names}
            run_batches(runners, names, inputs or [], output)
            counts = {name: runner.instructions for name, runner in runners.items() if runner.instructions}
        else:
            counts = board.self_test()
            print("Self-test: passed")
        sizes = board.sizes
        print(f"Flash: {sizes.code:,} bytes of code, {sizes.program:,} of program, {sizes.samples:,} of samples")
        print(f"RAM: {sizes.ram:,} bytes static, {board.stack:,} of stack, {board.heap:,} of heap")
        for name, each in counts.items():
            print(f"CPU: {max(each, default=0):,} instructions for {name!a}" + ", at most" * (len(set(each)) > 1))
            for line in _layer_lines(board.layers(name), max(each, default=0), layers):
                print(line)


def _layer_lines(layers: Sequence[Layer], total: int, most: int) -> Iterator[str]:
    """The longest layers in the program's order, and then what is left of the total."""
    from tosac.inspection.result import printable

    if not layers or not most:
        return
    by_length = sorted(range(len(layers)), key=lambda place: -layers[place].instructions)
    shown = [layers[place] for place in sorted(by_length[:most])]
    rows = [(each.instructions, printable(each.name) + f", {each.runs:,} times" * (each.runs > 1)) for each in shown]
    if others := [layers[place].instructions for place in by_length[most:]]:
        rows.append((sum(others), f"{len(others)} more, which --layers {len(layers)} lists"))
    rows.append((max(total - sum(each.instructions for each in layers), 0), "outside the layers"))
    for instructions, name in rows:
        yield f"  {instructions:>{len(f'{total:,}')},} {instructions / total:6.1%}  {name}"


def _run_main(board: Board) -> None:
    try:
        status = board.main()
    finally:
        print(board.printed, end="")
    if status:
        raise TosacError(f"main returned {status}. The firmware's header names its errors.")


class _BoardRunner:
    """One method of the firmware, called with tensors. It notes the instructions of each call."""

    def __init__(self, board: Board, name: str) -> None:
        import torch

        from exir_firmware import RESET
        from tosac.runtime.runner import TensorType

        self._board, self._name, self.instructions = board, name, list[int]()
        self._is_reset = name == RESET and all(method.name != RESET for method in board.firmware.methods)
        ports = () if self._is_reset else board.method(name).inputs
        self.inputs = [TensorType(port.name, port.shape, getattr(torch, port.dtype), port.is_bounded) for port in ports]

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        from tosac.build.arrays import to_array, to_tensor

        if self._is_reset:
            self._board.reset()
            return []
        call = self._board.run(list(map(to_array, inputs)), self._name)
        self.instructions.append(call.instructions)
        return list(map(to_tensor, call.outputs))
