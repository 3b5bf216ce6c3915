"""Counts the values that lie beyond the range that calibration chose for them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.fx import Node

from arm_passes.accuracy.figures import decibels
from arm_passes.ir.encoding import AS_INFINITE, HUGE, Array, Encoding
from arm_passes.ir.evaluation import Memory, stateful
from arm_passes.ir.graph import reachable
from arm_passes.ir.nodes import origin_of, sole_user, variable_inputs
from arm_passes.ir.operators import Extreme, Layer, Matmul, Mover, Softmax
from arm_passes.ir.origin import Origin
from arm_passes.ir.pointwise import Pointwise
from arm_passes.lowering.operands import Quantized
from arm_passes.partition.assembly import LoweredProgram
from arm_passes.prepared import PreparedProgram
from arm_passes.quantize.structure import passes_on, range_donor, weight_axis


@dataclass(frozen=True)
class Saturation:
    """How much of a value was clipped.

    Of an operator's `count` values, `saturated` were clipped. `sqnr_db` counts only the error of that clipping.
    """

    origin: Origin
    input_name: str | None
    """Set if the values are those of one of the program's inputs."""
    saturated: int
    count: int
    sqnr_db: float


@dataclass
class _Tally:
    saturated: int = 0
    count: int = 0
    signal: float = 0.0
    lost: float = 0.0


class SaturationCounter:
    """Runs the float graph, and checks each value against the range of each encoding that it gets when lowered."""

    def __init__(
        self,
        prepared: PreparedProgram,
        lowered: LoweredProgram,
        widened: Iterable[Node] = (),
        memory: Memory | None = None,
    ) -> None:
        self._program, self._memory = prepared.program, {} if memory is None else memory
        self._encodings = _encodings(prepared, lowered, widened)
        self._tallies: dict[Node, _Tally] = {}
        self._run = stateful(self._program, observe=self._observe, memory=self._memory)

    def restart(self) -> None:
        """Gives the state its initial value."""
        self._memory.clear()

    def add(self, sample: Sequence[Tensor]) -> None:
        try:
            self._run(sample)
        except (IndexError, RuntimeError):  # a cache is full
            self.restart()

    def saturations(self) -> list[Saturation]:
        """In the order of execution. An operator that became several is listed with the worst of them."""
        found: dict[Origin | str, Saturation] = {}
        names = dict(zip(self._program.inputs, self._program.input_names, strict=True))
        for node, tally in self._tallies.items():
            source = _computing(node)
            name, origin, sqnr_db = names.get(source), origin_of(source), decibels(tally.signal, tally.lost)
            new, key = Saturation(origin, name, tally.saturated, tally.count, sqnr_db), name or origin
            if tally.saturated and (key not in found or new.sqnr_db < found[key].sqnr_db):
                found[key] = new
        return list(found.values())

    def _observe(self, node: Node, tensor: Tensor) -> None:
        if node not in self._encodings or not tensor.numel():
            return
        tally, values = self._tallies.setdefault(node, _Tally()), np.atleast_1d(tensor.numpy())
        tally.count += values.size
        least, most = values.min(), values.max()
        is_plain = least > -HUGE and most < AS_INFINITE
        # A mask's fill value is clipped on purpose.
        counted = None if is_plain else (np.abs(values) < AS_INFINITE) & ((values > -HUGE) | self._holds_huge(node))
        values = values if counted is None else np.where(counted, values, 0)
        tally.signal += float(np.square(values).sum(dtype=np.float64))
        clipped = values
        for encoding in self._encodings[node]:
            low, high = _limits(encoding, values.ndim)
            if not is_plain or least < low.max() or most > high.min():
                clipped = np.clip(clipped, -np.inf if _ignores_low_values(node) else low, high)
        if clipped is not values:
            beyond = np.broadcast_to(clipped != values, values.shape)
            lost = self._clipping_errors(node, values[beyond].astype(np.float64), clipped[beyond])
            tally.saturated, tally.lost = tally.saturated + lost.size, tally.lost + float(np.square(lost).sum())

    def _holds_huge(self, node: Node) -> bool:
        return self._encodings[node][0].low < -HUGE / 64

    def _clipping_errors(self, node: Node, values: Array, clipped: Array) -> Array:
        """The error of each clipped value, except where the function that follows is flat."""
        user = sole_user(node)
        if user is None or (table := Pointwise.match(user)) is None:
            return np.asarray(values - clipped)
        step = self._encodings[user][0].scale if user in self._encodings else 0.0
        return np.asarray((values - clipped)[np.abs(table.expression(values) - table.expression(clipped)) > step])


def _encodings(
    prepared: PreparedProgram, lowered: LoweredProgram, widened: Iterable[Node]
) -> dict[Node, list[Encoding]]:
    """Each value's encodings: the one that it is computed or passed in, and narrower ones that layers read it in."""
    plan, found = prepared.plan(widened), dict[Node, list[Encoding]]()
    program, delegated = prepared.program, {node for delegate in lowered.delegates for node in delegate.results}
    ports = [*zip(program.inputs, lowered.inputs, strict=True), *zip(program.outputs, lowered.outputs, strict=True)]
    for delegate in lowered.delegates:
        ports += delegate.inputs
        found |= {node: [result.encoding] for node, result in delegate.results.items() if isinstance(result, Quantized)}
    for node, form in ports:
        if form.encoding is not None:
            found.setdefault(node, []).append(form.encoding)
    for node, encodings in found.items() if plan else ():
        assert plan is not None
        for user in (user for user in node.users if user in delegated and plan.covers(node)):
            if weight_axis(user) is not None and Layer.of(user).x is node:
                encodings.append(plan.layer_operand(node, user, encodings[0]))
            elif user.target in Matmul.targets and plan.operand_bits(node, user) < encodings[0].bits:
                encodings.append(plan.encoding(node, plan.operand_bits(node, user)).per_tensor())
    # A value that shares its user's range is counted at that user, so that what a clamp discards is not counted.
    return {node: list(dict.fromkeys(encodings)) for node, encodings in found.items() if range_donor(node) is None}


def _computing(node: Node) -> Node:
    """The node that computes the values which `node` only moves."""
    while node.target in Mover.targets and len(sources := variable_inputs(node)) == 1:
        node = sources[0]
    return node


def _ignores_low_values(node: Node) -> bool:
    """Whether only a softmax or a maximum reads the value, perhaps after it is moved."""

    def others(value: Node) -> list[Node]:
        return [user for user in value.users if user.target not in Softmax.targets | Extreme.targets]

    moved = reachable([node], lambda value: filter(passes_on, others(value)))
    return all(passes_on(user) for value in moved for user in others(value))


def _limits(encoding: Encoding, rank: int) -> tuple[Array, Array]:
    """The encoding's range, widened by one step so that rounding does not count as clipping."""
    scales = encoding.scales.reshape(
        [-1 if axis == encoding.axis else 1 for axis in range(rank)] if encoding.factors else []
    )
    return scales * (encoding.qmin - encoding.zero_point - 1), scales * (encoding.qmax - encoding.zero_point + 1)
