"""The result of `tosac.compile`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from exir_schema import write_program
from tosac.c_header import render_c_header
from tosac.errors import TosacError
from tosac.firmware.folder import write_firmware
from tosac.firmware.manifest import Manifest
from tosac.guard import translated
from tosac.methods import CompiledMethod, Methods, Runners
from tosac.names import FORWARD
from tosac.options import Options
from tosac.output import StrPath, write_file, writing
from tosac.pipeline import Outcome, Partition
from tosac.report import Report, build_report
from tosac.runtime import graph_files
from tosac.targets import Target


class CompiledModel:
    """An ExecuTorch program that can be saved, or run on the host bit for bit."""

    def __init__(self, outcome: Outcome | Sequence[Outcome], target: Target, options: Options) -> None:
        self._outcomes = [outcome] if isinstance(outcome, Outcome) else list(outcome)
        self._program, self._target, self._options = self._outcomes[0].program, target, options
        self._runners = Runners(self._outcomes)

    @property
    def partitions(self) -> Sequence[Partition]:
        """One for each delegate of each method. Its `tosa` is exactly the file that the back end compiled."""
        return [partition for outcome in self._outcomes for partition in outcome.partitions]

    @cached_property
    def methods(self) -> Mapping[str, CompiledMethod]:
        """Each method by name. They share the state of `run`, and their `simulate` that of `simulate`."""
        return Methods(self._outcomes, self._runners)

    @cached_property
    def report(self) -> Report:
        return build_report(self._outcomes, self._target, self._options)

    def run(self, *args: object, **kwargs: object) -> object:
        """Execute the program with each delegate's TOSA graph, and return what the model would. State carries over."""
        return self._main(*args, **kwargs)

    def simulate(self, *args: object, **kwargs: object) -> object:
        """Like `run`, but each delegate executes the payload that `save` writes. It has a state of its own."""
        return self._main.simulate(*args, **kwargs)

    @property
    def _main(self) -> CompiledMethod:
        families = list(dict.fromkeys(outcome.family for outcome in self._outcomes))
        if len(families) > 1 and FORWARD not in families:
            raise TosacError(
                f"The program has the methods {', '.join(families)}. Call one, as in methods[{families[0]!r}](...)."
            )
        return self.methods[FORWARD if FORWARD in families else families[0]]

    def reset(self) -> None:
        """Put the states of `run` and `simulate` back to their initial value."""
        self._runners.reset()

    def save(self, path: StrPath) -> None:
        """Write the .pte file. If that fails, a file that was there stays as it was."""
        with translated(), writing(path) as file:
            write_program(self._program, file)

    def save_tosa(self, folder: StrPath) -> None:
        """Write each delegate's TOSA file, which `tosac run` needs for a VGF program."""
        for name, data in graph_files([partition.tosa for partition in self.partitions]).items():
            write_file(Path(folder, name), data)

    def save_c_header(self, path: StrPath) -> None:
        """Write the program as a C array, with its sizes, shapes, scales and zero points as constants."""
        report = self.report
        is_plain = [method.name for method in report.methods] == [FORWARD]
        header = render_c_header(
            self._program,
            name=Path(path).stem,
            inputs=report.inputs if is_plain else (),
            outputs=report.outputs if is_plain else (),
            methods=() if is_plain else report.methods,
            scratch=report.memory.scratch,
            fast_scratch=report.memory.fast_scratch,
        )
        write_file(path, header.encode())

    def save_firmware(self, folder: StrPath, runtime: str = "executorch") -> Manifest:
        """Write a folder of C with the program, its functions and a self-test. The folder's name starts their names.

        `runtime` is "executorch" for the stock runtime, or "none" for plain C that needs only Arm's driver.
        """
        with translated():
            return write_firmware(Path(folder).expanduser(), runtime, self._outcomes, self.report, self._target)

    def __getstate__(self) -> dict[str, object]:
        """A copy has the finished report, and starts from the initial state."""
        return {"_outcomes": self._outcomes, "_program": self._program, "_target": self._target, "report": self.report}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._runners = Runners(self._outcomes)

    def __repr__(self) -> str:
        return f"<CompiledModel for {self._target.name}, delegates: {len(self.partitions)}>"
