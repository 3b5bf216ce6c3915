"""Measures how much of the noise at a program's results each of its roundings causes.

The errors are the real ones, so clipping counts, and so does rounding that is the same all over a flat image.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from torch import Tensor
from torch.fx import Node

from arm_passes.ir.channels import channel_axis
from arm_passes.ir.encoding import AS_INFINITE
from arm_passes.ir.evaluation import evaluate
from arm_passes.ir.nodes import is_float, is_tensor, largest_shape, sole_user
from arm_passes.ir.operators import Reshape
from arm_passes.ir.program import Program
from arm_passes.quantize.backpropagation import Backpropagation, can_backpropagate, without_row_offsets

Cause = TypeVar("Cause", bound=Hashable)


class Errors(ABC, Generic[Cause]):
    """What is wrong in each value, by cause."""

    def start(self, call: int) -> None:
        """The values of that call follow."""

    @abstractmethod
    def of(self, node: Node, values: Mapping[Node, object]) -> Iterator[tuple[Cause, Tensor]]:
        """`values` has the node's value and those of its operands."""


def noise_by_cause(program: Program, calls: Sequence[Sequence[Tensor]], errors: Errors[Cause]) -> dict[Cause, float]:
    """As shares of the results' power. Each call is the program's inputs and then its states.

    Where the model cannot be differentiated, an error counts as its share of the value that it is in.
    """
    count = len(program.inputs)
    if can_backpropagate(program):
        probe = _ByGradients(program, [call[:count] for call in calls], errors)
        if probe.succeeds([call[count:] for call in calls]) and any(probe.noise.values()):
            return probe.noise
    return _by_size(program, calls, errors)


class _ByGradients(Backpropagation, Generic[Cause]):
    """Weighs each error by the gradient of the results at its value."""

    def __init__(self, program: Program, samples: Sequence[Sequence[Tensor]], errors: Errors[Cause]) -> None:
        super().__init__(program, samples, through_state=True)
        self.noise, self._errors, self._calls = defaultdict[Cause, float](float), errors, 0

    def run(self, *inputs: Tensor) -> object:  # type: ignore[override]
        self._errors.start(self._calls)
        self._calls += 1
        return super().run(*inputs)

    def run_node(self, node: Node) -> object:
        value = super().run_node(node)
        if node.op in ("get_attr", "output") or not isinstance(value, Tensor) or not is_float(node):
            return value
        values = {x: _detached(self.env[x]) for x in node.all_input_nodes} | {node: value.detach()}

        def record(gradient: Tensor) -> None:
            """The errors within a channel may add up. Those of different channels are taken to be independent."""
            for cause, error in self._errors.of(node, values):
                counted = without_row_offsets(error) if _is_only_returned(node) else error
                effects = (gradient * counted).nan_to_num(0, 0, 0)
                if others := [axis for axis in range(effects.dim()) if axis != channel_axis(node)]:
                    effects = effects.sum(others)
                self.noise[cause] += float(effects.double().square().sum())
            values.clear()

        return self.watched(value, record)


def _is_only_returned(node: Node) -> bool:
    """Whether the value's rows are those of a result, and nothing else reads them."""
    if (user := sole_user(node)) is None or user.op == "output":
        return user is not None
    return (
        user.target in Reshape.targets
        and largest_shape(user)[-1:] == largest_shape(node)[-1:]
        and _is_only_returned(user)
    )


def _by_size(program: Program, calls: Sequence[Sequence[Tensor]], errors: Errors[Cause]) -> dict[Cause, float]:
    noises, signals = defaultdict[Cause, float](float), defaultdict[Cause, float](float)
    values: dict[Node, object] = {}

    def observe(node: Node, value: Tensor) -> None:
        values[node] = value
        for cause, error in errors.of(node, values) if is_tensor(node) and is_float(node) else ():
            noises[cause] += float(error.nan_to_num(0, 0, 0).double().square().sum())
            signals[cause] += float(value.where(value.abs() < AS_INFINITE, 0).double().square().sum())

    for number, call in enumerate(calls):
        errors.start(number)
        evaluate(program.module, call, observe)
    return {cause: noise / signals[cause] for cause, noise in noises.items() if signals[cause]}


def _detached(value: object) -> object:
    return value.detach() if isinstance(value, Tensor) else value
