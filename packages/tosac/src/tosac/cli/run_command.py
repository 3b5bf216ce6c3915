"""`tosac run`."""

import io
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tosac.cli.arguments import check_outputs
from tosac.errors import TosacError


def run_command(
    program: Annotated[Path, Argument(metavar="PROGRAM", help="A .pte file.")],
    inputs: Annotated[
        list[Path] | None,
        Option(metavar="DATA", help="One array for each input, by name or in order. May hold several samples."),
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The method. Repeat it, each time with its --inputs, to run several on one state."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Save the results as an .npz, else print them.")
    ] = None,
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

    import numpy as np
    import torch

    from tosac.inputs import Input, Samples, Signature
    from tosac.output import write_file
    from tosac.runtime import load_runners

    runners = load_runners(program, names, tosa, data)
    names = names or list(runners)
    if len(files) != (needed := sum(bool(runners[name].inputs) for name in names)) and (needed or len(files) > 1):
        raise TosacError(f"Give --inputs once for each method that has inputs: {needed} in all, not {len(files)}.")
    results: dict[str, list[torch.Tensor]] = {}
    unread = iter(files)
    for name in names:
        runner = runners[name]
        ports = [Input(t.name or f"input{i}", t.shape, t.dtype, infinite=True) for i, t in enumerate(runner.inputs)]
        prefix = f"{name}." if len(runners) > 1 else ""
        for sample in Samples(next(unread), Signature(ports), "input", exact=True) if ports else [[]]:
            for index, result in enumerate(runner.run(sample)):
                results.setdefault(f"{prefix}output{index}", []).append(result)
    stacked = {name: torch.stack(each) if len(each) > 1 else each[0] for name, each in results.items()}
    # NumPy has no bfloat16.
    arrays = {name: (t.float() if t.dtype == torch.bfloat16 else t).numpy() for name, t in stacked.items()}
    if output:
        archive = io.BytesIO()
        np.savez(archive, **arrays)
        write_file(output, archive.getvalue())
    for name, array in arrays.items():
        print(f"{name}: {array.dtype} {list(array.shape)}" + ("" if output else f"\n{array}"))
