"""`tosac run`."""

import io
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tosac.cli.arguments import check_outputs


def run_command(
    program: Annotated[Path, Argument(metavar="PROGRAM", help="A .pte file.")],
    inputs: Annotated[
        Path, Option(metavar="DATA", help="One array for each input, by name or in order. May hold several samples.")
    ],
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
    check_outputs([output], [program, inputs, data])

    import numpy as np
    import torch

    from tosac.inputs import Input, Samples, Signature
    from tosac.output import write_file
    from tosac.runtime import load_runner

    runner = load_runner(program, tosa, data)
    ports = [Input(t.name or f"input{i}", t.shape, t.dtype, infinite=True) for i, t in enumerate(runner.inputs)]
    runs = [runner.run(sample) for sample in Samples(inputs, Signature(ports), "input", exact=True)]
    stacked = [torch.stack(results) if len(runs) > 1 else results[0] for results in zip(*runs, strict=True)]
    # NumPy has no bfloat16.
    arrays = {f"output{i}": (t.float() if t.dtype == torch.bfloat16 else t).numpy() for i, t in enumerate(stacked)}
    if output:
        archive = io.BytesIO()
        np.savez(archive, **arrays)
        write_file(output, archive.getvalue())
    for name, array in arrays.items():
        print(f"{name}: {array.dtype} {list(array.shape)}" + ("" if output else f"\n{array}"))
