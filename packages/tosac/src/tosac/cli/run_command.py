"""`tosac run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tosac.cli.arguments import check_outputs
from tosac.cli.batches import InputsOption, MethodOption, OutputOption, run_batches


def run_command(
    program: Annotated[Path, Argument(metavar="PROGRAM", help="A .pte file.")],
    inputs: InputsOption = None,
    method: MethodOption = None,
    output: OutputOption = None,
    tosa: Annotated[
        Path | None,
        Option(
            "--tosa",
            "--dump-tosa",
            metavar="DIR",
            help="Run these graphs, which --dump-tosa saved, instead of the payloads. VGF needs them.",
        ),
    ] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="The .ptd that holds the program's weights.")] = None,
) -> None:
    """Execute a program on this computer. Several samples run in turn, and their results are stacked."""
    files, names = inputs or [], method or []
    check_outputs([output], [program, *files, data])

    from tosac.runtime import load_runners

    runners = load_runners(program, names, tosa, data)
    run_batches(runners, names or list(runners), files, output)
