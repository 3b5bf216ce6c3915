"""For each operator: which rows of its operands some rows of its result depend on."""

import math
from fractions import Fraction
from typing import NamedTuple

from tosa_opt.queries import ACTIVATIONS, ELEMENTWISE, REDUCTIONS, is_multiplied
from tosa_opt.windows import SIDES, WINDOWS, Slide, integers_of, overlap
from tosa_spec import Op, Operator, Value

_POINTWISE = (*ELEMENTWISE, *ACTIVATIONS, Op.RESCALE, Op.IDENTITY)
_LOOK_BACK = 8


class Cut(NamedTuple):
    """The direction in which a value is cut. Its rows are the positions along that axis.

    Reshapes blur that. The rows may run on over the next axes, `width` in all. And where outer axes have been merged
    into these, they run through the rows `repeats` times.
    """

    axis: int
    repeats: int = 1
    width: int = 1

    @property
    def axes(self) -> range:
        return range(self.axis, self.axis + self.width)

    def extents(self, value: Value) -> tuple[int, ...]:
        return value.shape[self.axis : self.axis + self.width]

    def rows(self, value: Value) -> int:
        return math.prod(self.extents(value)) // self.repeats

    def shape(self, value: Value, rows: int) -> tuple[int, ...]:
        """The shape of so many rows of the value."""
        ones = [1] * (self.width - 1)
        return (*value.shape[: self.axis], *ones, rows * self.repeats, *value.shape[self.axes.stop :])


class Reach(NamedTuple):
    """Rows `start:stop` of a result read rows `start * stride + low : stop * stride + high` of an operand.

    With a fractional stride, the result's rows are first rounded outwards to where whole rows correspond.
    """

    cut: Cut
    stride: Fraction | int = 1
    low: int = 0
    high: int = 0

    def unclipped(self, start: int, stop: int) -> tuple[int, int]:
        theirs, ours = self.stride.numerator, self.stride.denominator
        return start // ours * theirs + self.low, -(-stop // ours) * theirs + self.high

    def rows(self, wanted: range, operand: Value) -> range:
        return overlap(range(*self.unclipped(wanted.start, wanted.stop)), range(self.cut.rows(operand)))

    def then(self, earlier: "Reach") -> "Reach":
        """On to an operand of the operand. It is exact if both strides take `start` and `stop` to whole rows."""
        stride = self.stride * earlier.stride
        stride = stride.numerator if stride.denominator == 1 else stride
        return Reach(earlier.cut, stride, *earlier.unclipped(self.low, self.high))


def reaches(operator: Operator, cut: Cut) -> dict[int, Reach] | None:
    """The reach into each operand, by position; others are read whole. None if the operator cannot be cut so."""
    op, axis, same = operator.op, cut.axis, {0: Reach(cut)}
    if op in _POINTWISE:
        return _pointwise(operator, cut)
    if op is Op.RESHAPE:
        return _reshape(operator, cut)
    if op is Op.TRANSPOSE:
        moved = [operator.integers("perms")[axis] for axis in cut.axes]
        theirs = cut._replace(axis=moved[0])
        return {0: Reach(theirs)} if moved == list(theirs.axes) else None
    if op in (*REDUCTIONS, Op.REVERSE):
        return None if operator.integer("axis") in cut.axes else same
    if op is Op.TILE:
        return same if cut.extents(operator.inputs[0]) == cut.extents(operator.outputs[0]) else None
    if op in (Op.SLICE, Op.PAD, Op.CONCAT):
        return _shifted(operator, cut)
    if cut.width > 1:
        return None
    if op is Op.MATMUL:
        return ({0: Reach(cut), 1: Reach(cut)}, same, {1: Reach(cut)})[axis]
    if op is Op.GATHER:
        return ({0: Reach(cut), 1: Reach(cut)}, {1: Reach(cut)}, same)[axis]
    if op is Op.ARGMAX:
        return {0: Reach(cut._replace(axis=axis + (axis >= operator.integer("axis"))))}
    if op not in (*WINDOWS, Op.RESIZE):
        return None
    if axis in SIDES:
        return _resize(operator, cut) if op is Op.RESIZE else _window(operator, cut)
    return _channels(operator, cut) if axis and op in (Op.CONV2D, Op.DEPTHWISE_CONV2D) else same


def _pointwise(operator: Operator, cut: Cut) -> dict[int, Reach] | None:
    result, found = operator.outputs[0], dict[int, Reach]()
    count = {Op.MUL: 2, Op.NEGATE: 1, Op.TABLE: 1, Op.RESCALE: 1}.get(operator.op, len(operator.inputs))
    for position, operand in enumerate(operator.inputs[:count]):
        if cut.extents(operand) == cut.extents(result):
            found[position] = Reach(cut)
        elif max(cut.extents(operand)) > 1:
            return None
    if operator.op is Op.RESCALE and operator.attrs["per_channel"] and cut.axes.stop == len(result.shape):
        return found | dict.fromkeys((1, 2), Reach(Cut(0, cut.repeats))) if cut.width == 1 else None
    return found


def _channels(convolution: Operator, cut: Cut) -> dict[int, Reach] | None:
    first_axis = Reach(Cut(0, cut.repeats))
    bias = {2: first_axis} if convolution.inputs[2].shape != (1,) else {}
    if convolution.op is Op.CONV2D:
        return {1: first_axis} | bias
    return None if is_multiplied(convolution) else {0: Reach(cut), 1: Reach(Cut(2, cut.repeats))} | bias


def _window(window: Operator, cut: Cut) -> dict[int, Reach] | None:
    slide = Slide.of(window, cut.axis)
    if max(slide.before, slide.after) >= slide.span:  # a tile might read no row at all
        return None
    if cut.repeats > 1 and (slide.span, slide.stride) != (1, 1):
        return None
    return {0: Reach(cut, slide.stride, -slide.before, slide.span - slide.stride - slide.before)}


def _resize(resize: Operator, cut: Cut) -> dict[int, Reach] | None:
    """Only magnification by a whole number, between pixel centres. An edge is then felt for less than one row."""
    side = cut.axis - 1
    scale, offset, border = (integers_of(operand) for operand in resize.inputs[1:4])
    factor = scale[2 * side] // 2
    if (scale[2 * side : 2 * side + 2], offset[side], border[side]) != ([2 * factor, 2], 1 - factor, factor - 1):
        return None
    return {0: Reach(cut, Fraction(1, factor), -1, 1)} if cut.repeats == 1 else None


def _reshape(reshape: Operator, cut: Cut) -> dict[int, Reach] | None:
    source, result = reshape.inputs[0], reshape.outputs[0]
    axis, repeats, rows = 0, math.prod(result.shape[: cut.axis]) * cut.repeats, cut.rows(result)
    while axis < len(source.shape) and repeats % source.shape[axis] == 0:
        axis, repeats = axis + 1, repeats // source.shape[axis]
    widths = range(1, len(source.shape) - axis + 1)
    cuts = [Cut(axis, repeats, n) for n in widths if math.prod(source.shape[axis : axis + n]) % repeats == 0]
    if not cuts:
        return None
    exact = next((theirs for theirs in cuts if theirs.rows(source) % rows == 0), cuts[0])
    chosen = exact if exact is cuts[0] or _can_be_cut(source, exact, _LOOK_BACK) else cuts[0]
    return {0: Reach(chosen, Fraction(chosen.rows(source), rows))}


def _can_be_cut(value: Value, cut: Cut, depth: int) -> bool:
    """Whether the operators since the last reshapes can, as far back as `depth`."""
    producer = value.producer
    if producer is None or producer.op is Op.RESHAPE or not depth:
        return True
    operands = reaches(producer, cut)
    return operands is not None and all(_can_be_cut(producer.inputs[i], r.cut, depth - 1) for i, r in operands.items())


def _shifted(operator: Operator, cut: Cut) -> dict[int, Reach] | None:
    """The operators that put their operands' rows at an offset."""
    axis, parts = cut.axis, operator.inputs if operator.op is Op.CONCAT else operator.inputs[:1]
    if all(cut.extents(part) == cut.extents(operator.outputs[0]) for part in parts):
        return {position: Reach(cut) for position in range(len(parts))}
    if cut != Cut(axis):
        return None
    if operator.op is Op.CONCAT:
        offsets = [-sum(part.shape[axis] for part in parts[:position]) for position in range(len(parts))]
    else:
        amounts = integers_of(operator.inputs[1])
        offsets = [amounts[axis] if operator.op is Op.SLICE else -amounts[2 * axis]]
    return {position: Reach(cut, 1, offset, offset) for position, offset in enumerate(offsets)}
