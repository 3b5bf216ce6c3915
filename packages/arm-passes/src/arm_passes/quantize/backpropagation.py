"""The gradient of a random projection of the results tells, for all values at once, how noise reaches them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx import Interpreter, Node
from torch.fx.node import Argument

from arm_passes.ir.encoding import AS_INFINITE
from arm_passes.ir.formulas import Values
from arm_passes.ir.nodes import constant_of, is_float, size_of
from arm_passes.ir.operators import Cond, Loop
from arm_passes.ir.program import Program
from arm_passes.ir.symbols import sized, symbols_for

_MOST_ELEMENTS = 1 << 31  # backpropagation holds about a third of them
_LEAST_ROW = 8


def can_backpropagate(program: Program) -> bool:
    nodes = program.module.graph.nodes
    size = sum(size_of(node) for node in nodes if is_float(node) and node.op != "get_attr")
    return size <= _MOST_ELEMENTS and not any(node.target in Cond.targets | Loop.targets for node in nodes)


def without_row_offsets(result: Tensor) -> Tensor:
    """The offset of a row of scores is neither signal nor noise."""
    return result - result.mean(-1, keepdim=True) if result.dim() and result.shape[-1] >= _LEAST_ROW else result


class Backpropagation(Interpreter):
    """Runs a program forwards and backwards, for a subclass to watch the gradients of the values that it cares for.

    With `through_state`, the new state counts as a result.
    """

    def __init__(self, program: Program, samples: Sequence[Sequence[Tensor]], through_state: bool = False) -> None:
        super().__init__(program.module)
        self.samples, self._program, self._through_state = samples, program, through_state
        self._random = torch.Generator().manual_seed(0)
        self._leaves: list[Tensor] = []
        self._symbols: Values = {}

    def succeeds(self, states: Sequence[Sequence[Tensor]] = ()) -> bool:
        """Goes through the samples in order. False if the model cannot be differentiated.

        `states` has those before each sample, where other methods change them in between.
        """
        state = [entry.initial for entry in self._program.states]
        try:
            with torch.inference_mode(False), torch.enable_grad():
                for index, sample in enumerate(self.samples):
                    state = self._add([x.detach().clone() for x in (*sample, *(states[index] if states else state))])
        except (IndexError, RuntimeError):
            return False
        return True

    def run_node(self, node: Node) -> object:
        if (constant := constant_of(node)) is not None:
            return constant.clone() if constant.is_inference() else constant.detach()
        return super().run_node(node)

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[tuple[Argument, ...], dict[str, Argument]]:
        arguments = super().fetch_args_kwargs_from_env(n)
        return sized(arguments, self._symbols) if self._symbols else arguments

    def watched(self, value: object, record: Callable[[Tensor], None]) -> Tensor:
        """An alias whose own gradient is recorded. One that is not finite, as at a root of zero, counts as zero."""

        def hook(gradient: Tensor) -> Tensor:
            record(gradient := gradient.nan_to_num(0, 0, 0))
            return gradient

        assert isinstance(value, Tensor)
        alias = value.view_as(value) if value.requires_grad else value.detach().requires_grad_()
        self._leaves += [alias] * alias.is_leaf
        alias.register_hook(hook)
        return alias

    def _add(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Returns the new state."""
        self._symbols = symbols_for(self._program.inputs, inputs)
        results, outputs = self.run(*inputs), len(self._program.outputs)
        floats = [result for result in results[: None if self._through_state else outputs] if result.requires_grad]
        if floats:
            torch.autograd.grad(floats, self._leaves, list(map(self._projection, floats)), allow_unused=True)
        self._leaves = []
        return list(results[outputs:])

    def _projection(self, result: Tensor) -> Tensor:
        signal = result.detach().nan_to_num(0, 0, 0).where(result.abs() < AS_INFINITE, 0)
        signs = torch.randint(2, result.shape, generator=self._random, dtype=result.dtype) * 2 - 1
        signal, signs = map(without_row_offsets, (signal, signs))
        return signs / (float(signal.norm()) * len(self.samples) ** 0.5 or 1.0)
