"""Unrolls recurrent layers, with one input projection for all time steps and one hidden projection for each."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument
from torch.nn.functional import linear

from arm_passes.canonical.builder import CoreBuilder, decomposition, reducer
from arm_passes.canonical.operators.creation import TRAINING_MODE
from arm_passes.errors import ArmPassError
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import Operator, aten, constant_of, shape_of, size_of

MAX_UNROLLED_STEPS = 2048
"""For one operator: time steps, times layers, times directions."""
# Beyond the first, reading the zeros between two directions' weights costs cycles. Up to the second it is a fifth
# more, which is worth it for so many steps.
_FREE_TO_JOIN, _CHEAP_TO_JOIN, _MANY_STEPS = 2048, 4096, 64


def check_unrolling(steps: int) -> None:
    if steps > MAX_UNROLLED_STEPS:
        raise ArmPassError(
            f"it would unroll to {steps} steps, and the limit is {MAX_UNROLLED_STEPS}: "
            "compile it for a shorter sequence, and carry the state from call to call"
        )


class _Weights(NamedTuple):
    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


_Step: TypeAlias = Callable[[Tensor, Sequence[Tensor], _Weights], list[Tensor]]
"""From a step's projected input and the states to the new states, of which the first is the output."""


def _lstm_step(projected: Tensor, states: Sequence[Tensor], weights: _Weights) -> list[Tensor]:
    recurrent = linear(states[0], weights.hidden)
    admit, forget, _, emit = (projected + recurrent).sigmoid().chunk(4, -1)  # one table is cheaper than three
    candidate = projected.chunk(4, -1)[2] + recurrent.chunk(4, -1)[2]  # a sum with one reader is fused with its table
    cell = forget * states[1] + admit * candidate.tanh()
    hidden = emit * cell.tanh()
    return [hidden if weights.projection is None else linear(hidden, weights.projection), cell]


def _gru_step(projected: Tensor, states: Sequence[Tensor], weights: _Weights) -> list[Tensor]:
    recurrent = linear(states[0], weights.hidden, weights.hidden_bias)
    split = 2 * states[0].shape[-1]
    reset, update = (projected[..., :split] + recurrent[..., :split]).sigmoid().chunk(2, -1)
    candidate = (projected[..., split:] + reset * recurrent[..., split:]).tanh()
    return [candidate + update * (states[0] - candidate)]


def _plain_step(activation: Callable[[Tensor], Tensor]) -> _Step:
    return lambda projected, states, weights: [activation(projected + linear(states[0], weights.hidden))]


def _project(step: _Step, x: Tensor, weights: _Weights) -> Tensor:
    bias = weights.input_bias
    if step is not _gru_step and weights.hidden_bias is not None:  # the GRU's reset gate scales its hidden bias
        bias = weights.hidden_bias if bias is None else bias + weights.hidden_bias
    return linear(x, weights.input, bias)


def _cell(step: _Step, x: Tensor, states: Tensor | list[Tensor], *parameters: Tensor) -> Tensor | list[Tensor]:
    weights = _Weights(*parameters)
    result = step(_project(step, x, weights), states if isinstance(states, list) else [states], weights)
    return result if isinstance(states, list) else result[0]


def _unroll(
    step: _Step, projected: Tensor, states: list[Tensor], weights: _Weights, time: int, backward: bool
) -> tuple[Tensor, list[Tensor]]:
    states = [state.unsqueeze(time) for state in states]
    outputs = []
    for moment in range(projected.shape[time])[:: -1 if backward else 1]:
        states = step(projected.narrow(time, moment, 1), states, weights)
        outputs.append(states[0])
    return torch.cat(outputs[::-1] if backward else outputs, time), [state.squeeze(time) for state in states]


def _in_turn(
    step: _Step, x: Tensor, states: list[list[Tensor]], weights: list[_Weights], time: int
) -> tuple[Tensor, list[list[Tensor]]]:
    """One layer, with the first states and the weights of each direction."""
    runs = [
        _unroll(step, _project(step, x, own), first, own, time, backward=direction == 1)
        for direction, (first, own) in enumerate(zip(states, weights, strict=True))
    ]
    return torch.cat([output for output, _ in runs], 2), [final for _, final in runs]


def _both_at_once(
    step: _Step, x: Tensor, states: list[list[Tensor]], weights: list[_Weights], time: int
) -> tuple[Tensor, list[list[Tensor]]]:
    """The two directions as one layer of twice the units, in which the second half reads the sequence reversed."""
    ahead, back = weights
    gates = len(ahead.hidden) // states[0][-1].shape[-1]

    def by_gate(first: Tensor, second: Tensor, axis: int, count: int = gates) -> Tensor:
        halves = [torch.unflatten(each, axis, (count, -1)) for each in (first, second)]
        return torch.cat(halves, axis + 1).flatten(axis, axis + 1)

    def blocks(first: Tensor, second: Tensor, count: int) -> Tensor:
        zeros = torch.zeros_like(first)
        return by_gate(torch.cat([first, zeros], 1), torch.cat([zeros, second], 1), 0, count)

    joint = _Weights(ahead.input, blocks(ahead.hidden, back.hidden, gates))
    if ahead.hidden_bias is not None and back.hidden_bias is not None:
        joint = joint._replace(hidden_bias=by_gate(ahead.hidden_bias, back.hidden_bias, 0))
    if ahead.projection is not None and back.projection is not None:
        joint = joint._replace(projection=blocks(ahead.projection, back.projection, 1))
    projected = by_gate(_project(step, x, ahead), _project(step, x.flip(time), back), 2)
    first = [torch.cat(pair, -1) for pair in zip(*states, strict=True)]
    output, finals = _unroll(step, projected, first, joint, time, backward=False)
    forward, backward = output.chunk(2, 2)
    halves = zip(*(state.chunk(2, -1) for state in finals), strict=True)
    return torch.cat([forward, backward.flip(time)], 2), list(map(list, halves))


def _layers(
    step: _Step,
    joins_directions: bool,
    x: Tensor,
    initial: Tensor | list[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    if train and dropout > 0 and layers > 1:
        raise ArmPassError(TRAINING_MODE)
    time, directions = int(batch_first), 1 + bidirectional
    check_unrolling(x.shape[time] * layers * directions)
    count = len(parameters) // (layers * directions)
    finals: list[list[Tensor]] = []
    for _ in range(layers):
        weights, states = [], []
        for number in range(len(finals), len(finals) + directions):
            own = parameters[number * count :][:count]
            weights.append(_Weights(*own) if has_biases else _Weights(own[0], own[1], None, None, *own[2:]))
            states.append([state[number] for state in (initial if isinstance(initial, list) else [initial])])
        run = _both_at_once if bidirectional and joins_directions else _in_turn
        x, last = run(step, x, states, weights, time)
        finals += last
    return [x, *map(torch.stack, zip(*finals, strict=True))]


def _recurrence(step: _Step, b: CoreBuilder, x: Node, initial: Argument, weights: list[Node], *args: Argument) -> Node:
    """A small step's commands take more flash than its weights, so on an NPU each serves both directions."""
    are_plain = all(constant_of(each) is not None and Meta(each).element_scales is None for each in weights)
    is_for_npu = b.spec is not None and not b.spec.support_float()
    _, layers, *_, batch_first = args
    is_long = 2 * cast(int, layers) * shape_of(x)[bool(batch_first)] >= _MANY_STEPS
    joins = are_plain and is_for_npu and size_of(weights[1]) <= (_CHEAP_TO_JOIN if is_long else _FREE_TO_JOIN)
    return b.trace(_traced(step, joins), x, initial, weights, *args)


@functools.cache
def _traced(step: _Step, joins_directions: bool) -> Operator:
    """One object for each, since traces are remembered by their function."""
    return functools.partial(_layers, step, joins_directions)


_PLAIN_STEPS = {"rnn_tanh": _plain_step(torch.tanh), "rnn_relu": _plain_step(torch.relu)}
for _name, _step in {"lstm": _lstm_step, "gru": _gru_step, **_PLAIN_STEPS}.items():
    reducer(getattr(aten, _name).input)(functools.partial(_recurrence, _step))
    decomposition(getattr(aten, f"{_name}_cell").default)(functools.partial(_cell, _step))
