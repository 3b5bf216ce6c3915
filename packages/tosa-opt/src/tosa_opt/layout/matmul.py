"""The variants that a MATMUL can take, to read and write its tensors as they already lie.

AB is the transpose of B'A'. And where the batch is made of attention heads that lie side by side along the last
axis, a MATMUL for each head needs no transpose to split or to merge them.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from evt_layout import Layout, Operand, Option
from tosa_opt.layout.builder import LayoutBuilder
from tosa_opt.layout.costs import LayoutCosts
from tosa_opt.layout.operators import ACTIVATIONS, MAX_CONCAT, Shape, is_per_channel
from tosa_spec import Op, Operator, Value

_LEAST_HEAD_WIDTH = 16
_SPLIT_CYCLES = 0.1  # for each result of a convolution that is done in parts


class Held(NamedTuple):
    """How a batch of matrices lies."""

    turned: bool  # each matrix is transposed
    beside: bool = False  # the heads share rows


class Factor(NamedTuple):
    """One operand of a MATMUL, with what decides the cost of changing its layout."""

    operand: Operand
    private: bool  # an operator produces it, for this use alone
    filters: int  # how many the convolution has that produces it, if it is private; else 0


class Variant(NamedTuple):
    swapped: bool
    heads: int
    ports: tuple[Held, Held, Held]

    def layout(self, port: int, shape: Shape) -> Layout:
        turned, beside = self.ports[port]
        rows, columns = (3, 2) if turned else (2, 3)
        order = (0, rows, 1, columns) if beside else (0, 1, rows, columns)
        return Layout.of((shape[0] // self.heads, self.heads, *shape[1:]), order)

    def part_shape(self, port: int, shape: Shape) -> Shape:
        return shape[0] // self.heads, *(shape[:0:-1] if self.ports[port].turned else shape[1:])

    def head_axis(self, port: int, shape: Shape) -> int:
        return 3 if self.ports[port].beside else 1 if shape[0] == self.heads else 2

    def whole_shape(self, port: int, shape: Shape) -> Shape:
        part = self.part_shape(port, shape)
        axis = self.head_axis(port, shape)
        return part if self.heads == 1 else tuple(n * self.heads if i == axis else n for i, n in enumerate((1, *part)))


def variants_of(costs: LayoutCosts | None, matmul: Operator, factors: Sequence[Factor]) -> dict[Option, Variant]:
    """The variants that this MATMUL can take. The first is the MATMUL as it is written."""
    shapes = [value.shape for value in (*matmul.inputs[:2], *matmul.outputs)]
    variants: dict[Option, Variant] = {}
    for swapped in (False, True):
        for heads, first, second, result, cost in _arrangements(costs, matmul, factors[not swapped], swapped):
            variant = Variant(swapped, heads, (second, first, result) if swapped else (first, second, result))
            variants.setdefault(Option(tuple(map(variant.layout, range(3), shapes)), cost), variant)
    return variants


def _arrangements(
    costs: LayoutCosts | None, matmul: Operator, second: Factor, swapped: bool
) -> Iterator[tuple[int, Held, Held, Held, float]]:
    plain, undone = Held(swapped), Held(not swapped)
    if costs is None:
        yield 1, plain, plain, plain, 0
        return
    shape, depth = second.operand.shape, matmul.inputs[0].shape[2]
    batch, rows, columns = Variant(swapped, 1, (plain,) * 3).part_shape(2, matmul.outputs[0].shape)
    zero_point = matmul.inputs[2 if swapped else 3].data
    cost = costs.matmul(batch, rows, columns, depth, 0 if zero_point is None else int(zero_point.flat[0]))
    # The second operand is taken to be read transposed. That is free if it undoes a transpose with no other use.
    transpose = costs.transpose((batch, depth, columns), (0, 2, 1), matmul.inputs[0].dtype.numpy.itemsize)
    yield 1, plain, plain, plain, cost + transpose
    yield 1, plain, undone, plain, cost + (0 if second.private else transpose)

    # Only the first operand is sliced for nothing. The second has to come from a convolution for each head.
    for turned in (False, True) if costs.device.has_native_matmul and second.filters else ():
        width = shape[1 if turned else 2]
        heads, held = second.filters // width, Held(turned, beside=True)
        if not 1 < heads <= MAX_CONCAT or heads * width != second.filters or batch % heads or width < _LEAST_HEAD_WIDTH:
            continue
        if second.operand.view.then(Variant(swapped, heads, (held,) * 3).layout(0, shape)) == Layout():
            for first, result in product((False, True), repeat=2):
                extra = prod(shape) * _SPLIT_CYCLES + heads * 5 * costs.device.prices.command
                yield heads, Held(swapped, first), held, Held(swapped, result), cost + extra


def emit_matmul(
    builder: LayoutBuilder,
    matmul: Operator,
    variant: Variant,
    operands: Sequence[Value],
    finish: Callable[[Value], Value],
) -> Value:
    """Builds the variant from `operands`, which are in its layouts. `finish` applies the activations."""
    order = (1, 0) if variant.swapped else (0, 1)
    shapes = [value.shape for value in (*matmul.inputs[:2], *matmul.outputs)]
    results = []
    for head in range(variant.heads):
        inputs: list[Value] = []
        for port in order:
            value, shape = operands[port], variant.part_shape(port, shapes[port])
            part = _filters_of(builder, value, head, variant.heads, shape[2]) if inputs and variant.heads > 1 else None
            if part is None and variant.heads > 1:
                whole, axis = variant.whole_shape(port, shapes[port]), variant.head_axis(port, shapes[port])
                part = builder.slice(builder.reshape(value, whole), axis, head * (1, *shape)[axis], (1, *shape)[axis])
            undone = variant.ports[port].turned != variant.swapped
            inputs.append((builder.swap_for_matmul if undone else builder.reshape)(part or value, shape))
        zero_points = [matmul.inputs[2 + port] for port in order]
        results.append(finish(builder.copy(matmul, inputs + zero_points, [variant.part_shape(2, shapes[2])])[0]))
    if variant.heads == 1:
        return results[0]
    # An operator writes straight into a concatenation of its own rank, and a rescaled MATMUL runs at rank 4.
    axis, last = variant.head_axis(2, shapes[2]), results[0].producer
    if last and last.op in (Op.CLAMP, Op.TABLE):
        return builder.add(Op.CONCAT, *results, axis=axis - 1)
    return builder.add(Op.CONCAT, *(builder.reshape(value, (1, *value.shape)) for value in results), axis=axis)


def _filters_of(builder: LayoutBuilder, value: Value, head: int, heads: int, width: int) -> Value | None:
    """One head of a convolution's result, computed from its own filters, or None if `value` is no such result."""
    operator = value.producer
    if operator is None or value.shape[-1] != heads * width or operator.op not in {Op.CONV2D, *ACTIVATIONS}:
        return None
    inputs: list[Value] = list(operator.inputs)
    if operator.op is not Op.CONV2D:
        source = _filters_of(builder, inputs[0], head, heads, width)
        if source is None:
            return None
        inputs[0] = source
    if operator.op is Op.CONV2D or is_per_channel(operator):
        for position, whole in enumerate(inputs[1:3], 1):
            if whole.data is None:
                return None
            if len(whole.data) > 1:  # a bias may be one number for all
                inputs[position] = builder.graph.const(whole.data[head * width : (head + 1) * width], whole.dtype)
    return builder.copy(operator, inputs, [(*value.shape[:-1], width)])[0]
