"""What executes a lowered program so that it can be measured."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from arm_passes.accuracy.sqnr import interpreted
from arm_passes.errors import ArmPassError
from arm_passes.ir.evaluation import Memory
from arm_passes.partition.assembly import LoweredProgram
from tosa_spec import TosaError


class Runner(Protocol):
    """Executes a program on inputs in its ports' own formats, and carries its state from call to call."""

    @property
    def failure(self) -> type[Exception]:
        """What `run` raises, with a message, for inputs on which the program fails."""

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]: ...

    def reset(self) -> None:
        """Gives every state its initial value again."""


class InterpretingRunner:
    """A runner that interprets the TOSA graphs. Those of several methods may share one `memory`."""

    failure = ArmPassError

    def __init__(self, lowered: LoweredProgram, memory: Memory | None = None) -> None:
        self._memory = {} if memory is None else memory
        self._run = interpreted(lowered, memory=self._memory)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        try:
            return self._run(inputs)
        except (IndexError, RuntimeError, TosaError) as error:
            raise ArmPassError(f"The program failed on these inputs: {error}") from error

    def reset(self) -> None:
        self._memory.clear()
