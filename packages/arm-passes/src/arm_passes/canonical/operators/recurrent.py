"""Recurrent layers are unrolled, with one input projection for all time steps and one hidden projection for each."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import linear

from arm_passes.canonical.builder import decomposition
from arm_passes.canonical.operators.creation import TRAINING_MODE
from arm_passes.errors import ArmPassError
from arm_passes.ir.nodes import aten

MAX_UNROLLED_STEPS = 2048
"""For one operator: time steps, times layers, times directions."""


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
    step: _Step, x: Tensor, states: list[Tensor], weights: _Weights, time: int, backward: bool
) -> tuple[Tensor, list[Tensor]]:
    projected = _project(step, x, weights)
    states = [state.unsqueeze(time) for state in states]
    outputs = []
    for moment in range(x.shape[time])[:: -1 if backward else 1]:
        states = step(projected.narrow(time, moment, 1), states, weights)
        outputs.append(states[0])
    return torch.cat(outputs[::-1] if backward else outputs, time), [state.squeeze(time) for state in states]


def _layers(
    step: _Step,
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
        outputs = []
        for direction in range(directions):
            own = parameters[len(finals) * count :][:count]
            weights = _Weights(*own) if has_biases else _Weights(own[0], own[1], None, None, *own[2:])
            states = [state[len(finals)] for state in (initial if isinstance(initial, list) else [initial])]
            output, final = _unroll(step, x, states, weights, time, backward=direction == 1)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, 2)
    return [x, *map(torch.stack, zip(*finals, strict=True))]


_PLAIN_STEPS = {"rnn_tanh": _plain_step(torch.tanh), "rnn_relu": _plain_step(torch.relu)}
for _name, _step in {"lstm": _lstm_step, "gru": _gru_step, **_PLAIN_STEPS}.items():
    decomposition(getattr(aten, _name).input)(functools.partial(_layers, _step))
    decomposition(getattr(aten, f"{_name}_cell").default)(functools.partial(_cell, _step))
