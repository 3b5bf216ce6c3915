"""The result of `tosac.compile`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from exir_firmware import Manifest, NpuPorts, footprint, write_c_header, write_firmware
from exir_schema import FORWARD, write_program, writing
from tosa_opt import Partition
from tosac.build import etrecord_of
from tosac.errors import TosacError, choose, shortfall
from tosac.firmware import self_test_of, signatures_of
from tosac.methods import CompiledMethod, Methods, Runners
from tosac.options import RUNTIMES, SELF_TESTS, Options
from tosac.output import StrPath, saving, write_file
from tosac.pipeline import Outcome
from tosac.report import Report, build_report
from tosac.runtime import graph_files
from tosac.targets import Target


class CompiledModel:
    """An ExecuTorch program that can be saved, or run on the host bit for bit."""

    def __init__(self, outcomes: Sequence[Outcome], target: Target, options: Options) -> None:
        self._outcomes = outcomes
        self._program, self._target, self._options = self._outcomes[0].program, target, options
        self._runners, self._max_ram = Runners(outcomes, target.backends), options.max_ram

    @property
    def partitions(self) -> Sequence[Partition]:
        """The compiled delegates of all methods. Each one's `tosa` is exactly the file that its back end compiled."""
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
        with saving(), writing(path) as file:
            write_program(self._program, file)

    def save_tosa(self, folder: StrPath) -> None:
        """Write each delegate's TOSA file, which `tosac run` needs for a VGF program."""
        with saving():
            for name, data in graph_files([partition.tosa for partition in self.partitions]).items():
                write_file(Path(folder, name), data)

    def save_etrecord(self, path: StrPath, method: str | None = None) -> None:
        """Write the ETRecord with which ExecuTorch's Inspector names the source lines in a profile of one method."""
        outcomes = {each.method: each for each in self._outcomes}
        name = method or (FORWARD if len(outcomes) > 1 else next(iter(outcomes)))
        if name not in outcomes:
            raise TosacError(f"An ETRecord is for one method: name one of {', '.join(outcomes)} (--etrecord-method).")
        write_file(path, etrecord_of(self._program.method(name), outcomes[name].sites))

    def save_c_header(self, path: StrPath) -> None:
        """Write the program as a C array, with its sizes, shapes, scales and zero points as constants."""
        if any(each.payload.flash for each in self.partitions):
            raise TosacError(
                "The program has C for the Cortex-M, which a header cannot hold. Write a firmware folder, or compile "
                "for an Ethos-U with cpu='portable' (--cpu portable)."
            )
        memory = self.report.memory
        with saving():
            self._check_ram("executorch")
            write_c_header(
                self._program,
                path,
                signatures=signatures_of(self.report),
                overlap_io=memory.overlap_io,
                scratch=memory.scratch,
                fast_scratch=memory.fast_scratch,
            )

    def save_firmware(
        self,
        folder: StrPath,
        runtime: str | None = None,
        *,
        self_test: str = "synthetic",
        replaceable: bool = False,
        spare_ram: int = 0,
    ) -> Manifest:
        """Write a folder of C with the program, its functions and a self-test. The folder's name starts their names.

        `runtime` is "executorch" for the stock runtime, or "none" for plain C that needs only Arm's driver; by default
        the one that the model was compiled for. With `self_test="calibration"` the firmware stores real samples.
        With `replaceable` the program is a file that is flashed apart, and `spare_ram` is for its successors.
        """
        self._target.check_firmware()
        if spare_ram and not replaceable:
            raise TosacError("spare_ram is for the successors of a replaceable program. Give replaceable too.")
        memory, signatures = self.report.memory, signatures_of(self.report)
        runtime = choose("runtime", runtime or memory.runtime, RUNTIMES)
        self_test = choose("self-test", self_test, SELF_TESTS)
        with saving():
            self._check_ram(runtime)
            return write_firmware(
                self._program,
                folder,
                runtime,
                self_test=self_test_of(self._outcomes, signatures, self_test),
                signatures=signatures,
                overlap_io=memory.overlap_io,
                scratch=memory.scratch,
                fast_scratch=memory.fast_scratch,
                target=self.report.target,
                weights_in=memory.weights_in,
                ports=NpuPorts(*system.ports) if (system := self._target.system) and system.ports else None,
                placement=self._target.placement,
                replaceable=replaceable,
                spare_ram=spare_ram,
                cycles={method.name: method.cycles or 0 for method in self.report.methods},
            )

    def _check_ram(self, runtime: str) -> None:
        """Holds `max_ram` on that runtime too, which may not be the one that the program was fitted to."""
        memory = self.report.memory
        ram = footprint(self._program, runtime, memory.overlap_io, memory.scratch, memory.fast_scratch).ram
        if self._max_ram and ram > self._max_ram:
            raise TosacError(
                f"{shortfall('RAM', ram, self._max_ram)} That is on the runtime {runtime}, and it was fitted to "
                f"{memory.runtime}. Compile with runtime={runtime!r} (--runtime {runtime})."
            )

    def __getstate__(self) -> dict[str, object]:
        """A copy has the finished report, and starts from the initial state."""
        kept = ("_outcomes", "_program", "_target", "_max_ram", "report")
        return {name: getattr(self, name) for name in kept}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._runners = Runners(self._outcomes, self._target.backends)

    def __repr__(self) -> str:
        return f"<CompiledModel for {self._target.name}, delegates: {len(self.partitions)}>"
