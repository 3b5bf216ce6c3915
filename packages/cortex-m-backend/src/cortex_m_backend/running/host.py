"""Builds a program with the host's C compiler, and runs it in a process of its own."""

import os
import shlex
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from cortex_m_backend.program import CProgram
from cortex_m_backend.running.harness import SOURCES, definitions, output_of, outputs_in, scratch_with, write_sources
from tosa_opt import Array, BackendError


def host_compiler() -> list[str] | None:
    """The command in `CC`, or else the first of cc, gcc and clang that is installed."""
    commands = shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]
    return next((command for command in commands if command and shutil.which(command[0])), None)


class HostRunner:
    """Executes a program's C, so give it only a program that you trust. `flags` go to the compiler."""

    def __init__(self, program: CProgram, flags: Sequence[str] = ("-O1",)) -> None:
        if (compiler := host_compiler()) is None:
            raise BackendError("Running a Cortex-M payload on the host needs a C compiler. Install one, or set CC.")
        self.program, self._folder = program, Path(tempfile.mkdtemp(prefix="cortex-m-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        sources = [*write_sources(program, self._folder), str(SOURCES / "host.c")]
        output_of(
            [*compiler, "-std=c99", *flags, *definitions(program), *sources, "-o", "program", "-lm"], self._folder
        )

    def scratch_after(self, inputs: Sequence[Array]) -> bytes:
        given = self.program.constants + scratch_with(self.program, inputs)
        return output_of([self._folder / "program"], self._folder, given)

    def run(self, inputs: Sequence[Array], /) -> list[Array]:
        return outputs_in(self.program, self.scratch_after(inputs))
