"""Other ways to write an operator, and barriers to put beside one.

A form returns whether it applies. All keep every bit of the result, but for the two that say otherwise.
"""

import itertools
import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ethosu_backend.rewrites.fusion import is_unsigned, output_rescale
from tosa_opt.editor import Editor
from tosa_opt.queries import CONVOLUTIONS, constant
from tosa_opt.windows import PADDED
from tosa_spec import DType, Graph, Interpreter, Op, Operator, RoundingMode, Value

LONGEST_SINGLE_SHIFT = 31
_NARROWINGS = ((DType.INT32, DType.INT16), (DType.INT32, DType.INT8), (DType.INT16, DType.INT8))


def has_u55_form(operator: Operator) -> bool:
    """Whether the u55 subset lacks the operator, but a workaround builds it from others."""
    return _is_floor_shift(operator) or _is_narrowing_cast(operator) or _is_wide_reverse(operator)


def copy(editor: Editor, x: Value) -> Value:
    """A real copy, which costs a pass over the tensor. Vela removes an IDENTITY, but not a TILE of one repeat."""
    if not x.shape:
        return editor.add(Op.RESHAPE, copy(editor, _reshaped(editor, x, (1,))), editor.graph.shape(()))
    return editor.add(Op.TILE, x, editor.graph.shape([1] * len(x.shape)))


def barrier(editor: Editor, x: Value) -> Value:
    """The same value, from an operator that takes a slice or a place in a concatenation as it should.

    A CLAMP that changes nothing is free after most operations, and no RESCALE is fused across it.
    """
    if x.dtype is DType.BOOL:
        return editor.add(Op.LOGICAL_OR, x, editor.scalar(False, x))
    if x.dtype is DType.INT32:
        return editor.add(Op.MAXIMUM, x, editor.scalar(x.dtype.bounds[0], x))
    return editor.add(Op.CLAMP, x, min_val=x.dtype.bounds[0], max_val=x.dtype.bounds[1])


def copy_before(editor: Editor, operator: Operator, position: int = 0) -> bool:
    if is_possible := operator.inputs[position].dtype is not DType.INT48:
        editor.edit_input(operator, position, partial(copy, editor))
    return is_possible


def copy_after(editor: Editor, operator: Operator) -> bool:
    if is_possible := len(operator.outputs) == 1 and operator.outputs[0].dtype is not DType.INT48:
        editor.edit_output(operator, partial(copy, editor))
    return is_possible


def barrier_before(editor: Editor, operator: Operator, position: int = 0) -> bool:
    if is_possible := operator.inputs[position].dtype is not DType.INT48:
        editor.edit_input(operator, position, partial(barrier, editor))
    return is_possible


def barrier_after(editor: Editor, operator: Operator) -> bool:
    if is_possible := len(operator.outputs) == 1 and operator.outputs[0].dtype is not DType.INT48:
        editor.edit_output(operator, partial(barrier, editor))
    return is_possible


def copy_for_output(editor: Editor, operator: Operator) -> bool:
    """The graph returns a copy of the operator's result, while other operators read the result itself."""
    positions = [position for position, value in enumerate(editor.graph.outputs) if value in operator.outputs]
    for position in positions:
        editor.edit_graph_output(position, partial(copy, editor))
    return bool(positions)


def between_copies(editor: Editor, operator: Operator) -> bool:
    operands = [position for position, value in enumerate(operator.inputs) if value.data is None]
    return any([*(copy_before(editor, operator, position) for position in operands), copy_after(editor, operator)])


def unsigned_by_table(editor: Editor, rescale: Operator) -> bool:
    """Only signed arithmetic, and tables that flip the top bit. A table is free after most operations."""
    if rescale.op is not Op.RESCALE or not is_unsigned(rescale):
        return False
    x, result = rescale.inputs[0], rescale.outputs[0]
    if (x.dtype, result.dtype) == (DType.INT8, DType.INT8) and not rescale.attrs["per_channel"]:
        editor.replace(rescale, lambda: editor.add(Op.TABLE, x, _tabulated(editor, rescale)))
        return True
    is_input = rescale.attrs["input_unsigned"]
    if (x if is_input else result).dtype is not DType.INT8:
        return False

    def flipped(value: Value) -> Value:
        return editor.add(Op.TABLE, value, editor.const(np.arange(256).astype(np.int8), DType.INT8))

    rescale.attrs |= {"input_unsigned": False, "output_unsigned": False}
    editor.edit_input(rescale, 3 if is_input else 4, flipped)
    if is_input:
        editor.edit_input(rescale, 0, flipped)
    else:
        editor.edit_output(rescale, flipped)
    return True


def _tabulated(editor: Editor, rescale: Operator) -> Value:
    graph = Graph()
    every_value = graph.const(np.arange(-128, 128, dtype=np.int8))
    graph.outputs = [
        graph.add(Op.RESCALE, every_value, *rescale.inputs[1:], out=DType.INT8, name="", location="", **rescale.attrs)
    ]
    return editor.const(Interpreter(graph).run([])[0], DType.INT8)


def floor_by_rounding(editor: Editor, shift: Operator) -> bool:
    """A shift that rounds down, from shifts that round to the nearest. Halving first leaves room for the offset."""
    if not _is_floor_shift(shift):
        return False
    (x, distance), add = shift.inputs, editor.add

    def build() -> Value:
        one = editor.scalar(1, x)
        first = add(Op.MINIMUM, distance, one)
        upper_half = _rounded_shift(editor, x, one)
        if first.data is None or not first.data.all():
            upper_half = add(Op.MUL, upper_half, first, editor.const([0], DType.INT8))
        rest = add(Op.SUB, distance, first)
        offset = _rounded_shift(editor, add(Op.SUB, add(Op.LOGICAL_LEFT_SHIFT, one, rest), one), one)
        return _rounded_shift(editor, add(Op.SUB, add(Op.SUB, x, upper_half), offset), rest)

    editor.replace(shift, build)
    return True


def wrap_by_arithmetic(editor: Editor, cast: Operator) -> bool:
    """Removes the high bits by arithmetic, in two halves so that nothing overflows."""
    if not _is_narrowing_cast(cast):
        return False
    bits = cast.outputs[0].dtype.bits

    def build() -> Value:
        x, dtype = cast.inputs[0], cast.outputs[0].dtype
        x = x if x.dtype is DType.INT32 else editor.add(Op.CAST, x, out=DType.INT32)
        laps = _rounded_shift(editor, x, editor.scalar(bits, x))
        half = editor.add(Op.LOGICAL_LEFT_SHIFT, laps, editor.scalar(bits - 1, x))
        low_bits = editor.add(Op.SUB, editor.add(Op.SUB, x, half), half)
        unit = editor.const([1 << 30], DType.INT32), editor.const([30], DType.INT8)
        zeros = editor.const([0], DType.INT32), editor.const([0], dtype)
        return editor.add(
            Op.RESCALE,
            low_bits,
            *unit,
            *zeros,
            out=dtype,
            scale32=True,
            per_channel=False,
            rounding_mode=RoundingMode.SINGLE_ROUND,
        )

    editor.replace(cast, build)
    return True


def shift_operand_first(editor: Editor, mul: Operator) -> bool:
    """Takes the part of a shift beyond 31 out of the operand with fewer elements. A result can change by one."""
    if mul.op is not Op.MUL or (excess := constant(mul, 2) - LONGEST_SINGLE_SHIFT) <= 0:
        return False
    position = min((1, 0), key=lambda position: math.prod(mul.inputs[position].shape))
    editor.edit_input(mul, position, lambda x: _rounded_shift(editor, x, editor.scalar(min(excess, 31), x)))
    editor.edit_input(mul, 2, lambda _: editor.const([LONGEST_SINGLE_SHIFT], DType.INT8))
    return True


def lower_one_multiplier(editor: Editor, convolution: Operator, turn: int | None = None) -> bool:
    """Lowers a multiplier of the RESCALE that follows in its last place. A result can change by one.

    Each `turn` lowers another. Without one, it is the first that sets this RESCALE apart from all others.
    """
    rescale = output_rescale(editor, convolution) if convolution.op in CONVOLUTIONS else None
    if rescale is None:
        return False
    multipliers = rescale.inputs[1]
    if turn is None:
        taken = {np.asarray(other.inputs[1].data).tobytes() for other in editor.each(Op.RESCALE)}
        turn = next(turn for turn in itertools.count() if _lowered(multipliers, turn).tobytes() not in taken)
    lowered = editor.const(_lowered(multipliers, turn), multipliers.dtype)
    editor.edit_input(rescale, 1, lambda _: lowered)
    return True


def _lowered(multipliers: Value, turn: int) -> NDArray[np.int32]:
    numbers = np.array(multipliers.data)
    laps, channel = divmod(turn, len(numbers))
    numbers[channel] += laps + 1 if numbers[channel] <= laps else -laps - 1
    return numbers


def add_bias_apart(editor: Editor, convolution: Operator) -> bool:
    if convolution.op not in CONVOLUTIONS or (bias := convolution.inputs[2]).dtype is not DType.INT32:
        return False
    shape = (*[1] * (len(convolution.outputs[0].shape) - 1), *bias.shape)
    editor.edit_input(convolution, 2, lambda _: editor.const(np.zeros(bias.shape), bias.dtype))
    editor.edit_output(convolution, lambda sums: editor.add(Op.ADD, sums, _reshaped(editor, bias, shape)))
    return True


def pad_apart(editor: Editor, window: Operator) -> bool:
    """A PAD, and a convolution or pool without padding."""
    if window.op not in PADDED or not any(padding := window.integers("pad")):
        return False
    x = window.inputs[0]
    fill = x.dtype.bounds[0] if window.op is Op.MAX_POOL2D else constant(window, 3)

    def padded(x: Value) -> Value:
        result = editor.add(Op.PAD, x, editor.graph.shape((0, 0, *padding, 0, 0)), editor.const([fill], x.dtype))
        return barrier(editor, result) if fill == 0 else result  # Vela would fold it back in

    editor.edit_input(window, 0, padded)
    window.attrs["pad"] = (0, 0, 0, 0)
    return True


def reverse_by_slices(editor: Editor, reverse: Operator) -> bool:
    if not _is_wide_reverse(reverse):
        return False
    x, axis, shape = reverse.inputs[0], reverse.integer("axis"), editor.graph.shape

    def joined(rows: range) -> Value:
        if len(rows) > 1:
            step = math.ceil(len(rows) / 64)  # the longest list that a CONCAT takes
            return editor.add(Op.CONCAT, *(joined(rows[i : i + step]) for i in range(0, len(rows), step)), axis=axis)
        start, size = [0] * len(x.shape), list(x.shape)
        start[axis], size[axis] = rows[0], 1
        return editor.add(Op.SLICE, x, shape(start), shape(size))

    editor.replace(reverse, lambda: joined(range(x.shape[axis])[::-1]))
    return True


def gather_twice(editor: Editor, gather: Operator) -> bool:
    """For one index into a table in RAM: two equal indices, and the first of the two rows."""
    if gather.op is not Op.GATHER or gather.inputs[0].data is not None or gather.inputs[1].shape[1] > 1:
        return False
    (table, index), shape = gather.inputs, editor.graph.shape

    def build() -> Value:
        rows = editor.add(Op.GATHER, table, editor.add(Op.CONCAT, index, index, axis=1))
        return editor.add(Op.SLICE, rows, shape((0, 0, 0)), shape(gather.outputs[0].shape))

    editor.replace(gather, build)
    return True


def _is_floor_shift(operator: Operator) -> bool:
    is_shift = operator.op is Op.ARITHMETIC_RIGHT_SHIFT
    return is_shift and not operator.attrs["round"] and operator.inputs[0].dtype is DType.INT32


def _is_narrowing_cast(operator: Operator) -> bool:
    return operator.op is Op.CAST and (operator.inputs[0].dtype, operator.outputs[0].dtype) in _NARROWINGS


def _is_wide_reverse(operator: Operator) -> bool:
    return operator.op is Op.REVERSE and operator.inputs[0].dtype is DType.INT32


def _rounded_shift(editor: Editor, x: Value, distance: Value) -> Value:
    return editor.add(Op.ARITHMETIC_RIGHT_SHIFT, x, distance, round=True)


def _reshaped(editor: Editor, x: Value, shape: tuple[int, ...]) -> Value:
    return editor.add(Op.RESHAPE, x, editor.graph.shape(shape))
