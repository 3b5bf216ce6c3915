"""Runs a program call after call."""

from collections.abc import Callable, Sequence

from torch import Tensor
from torch.fx import GraphModule

from arm_passes.program import Observer, Program, evaluate

Run = Callable[[Sequence[Tensor]], list[Tensor]]


def stateful(program: Program, module: GraphModule | None = None, observe: Observer | None = None) -> Run:
    """Calls of the program, with its state carried from each to the next."""
    state = [entry.initial for entry in program.states]

    def run(inputs: Sequence[Tensor]) -> list[Tensor]:
        results = evaluate(module or program.module, [*inputs, *state], observe)
        count = len(results) - len(state)
        state[:] = results[count:]
        return results[:count]

    return run
