"""Vela runs a copy, and a RESCALE, CLAMP or TABLE that it cannot fuse, as a pool of one pixel.

An elementwise operation that changes nothing does the same two to four times as fast, and the U85 can chain it to its
neighbours. Every bit stays the same.
"""

from functools import partial

from ethosu_backend.rewrites.fusion import is_unsigned, operand_rescales
from tosa_opt.editor import Editor
from tosa_opt.queries import ACTIVATIONS, is_view, maker_of, only_reader, readers_of, source_of
from tosa_opt.windows import PADDED
from tosa_spec import DType, Graph, Op, Operator, RoundingMode, Value

_NARROW = (DType.INT8, DType.INT16)


def avoid_pools(graph: Graph, has_wide_pools: bool) -> None:
    editor, steps = Editor(graph), [_rescale_by_product, _activate_after_copy, _copy_parts, _copy_slice]
    if has_wide_pools:
        steps.insert(0, _rescale_wide_by_product)
    for step in steps:
        for operator in graph.operators:
            if operator.inputs and operator.inputs[0].data is None:
                step(editor, operator)
        editor.finish()


def _rescale_by_product(editor: Editor, rescale: Operator) -> None:
    x = rescale.inputs[0]
    is_narrow = _is_plain_rescale(rescale) and x.dtype in _NARROW and rescale.outputs[0].dtype in _NARROW
    if is_narrow and (_is_finished(editor, x) or maker_of(x) in (*ACTIVATIONS, Op.RESCALE)):
        _multiply_by_one(editor, rescale)


def _rescale_wide_by_product(editor: Editor, rescale: Operator) -> None:
    if not _is_plain_rescale(rescale):
        return
    x, result = rescale.inputs[0], rescale.outputs[0]
    if result.dtype in _NARROW and x.dtype is DType.INT32 and maker_of(x) is Op.LOGICAL_LEFT_SHIFT:
        editor.edit_input(rescale, 0, lambda wide: _product(editor, wide, editor.scalar(1, wide)))
    elif result.dtype is DType.INT32 and x.dtype in _NARROW:
        reader = only_reader(editor, result)
        is_paired = reader is not None and len(reader.inputs) > 1 and operand_rescales(editor, reader) is not None
        if not is_paired and (reader is None or reader.op is not Op.REDUCE_SUM):
            _multiply_by_one(editor, rescale)


def _is_plain_rescale(operator: Operator) -> bool:
    if operator.op is not Op.RESCALE:
        return False
    return bool(operator.attrs["scale32"]) and not operator.attrs["per_channel"] and not is_unsigned(operator)


def _product(editor: Editor, a: Value, b: Value) -> Value:
    return editor.add(Op.MUL, a, b, editor.const([0], DType.INT8))


def _multiply_by_one(editor: Editor, rescale: Operator) -> None:
    (x, multiplier, shift, zero_in, zero_out), out = rescale.inputs, rescale.outputs[0].dtype

    def build() -> Value:
        factors = _converted(editor, x, DType.INT32, zero_in), _converted(editor, editor.scalar(1, x), DType.INT32)
        product, zero = _product(editor, *factors), editor.const([0], DType.INT32)
        return editor.add(Op.RESCALE, product, multiplier, shift, zero, zero_out, out=out, **rescale.attrs)

    editor.replace(rescale, build)


def _activate_after_copy(editor: Editor, activation: Operator) -> None:
    x = activation.inputs[0]
    if activation.op in ACTIVATIONS and x.dtype in _NARROW and _is_finished(editor, x):
        editor.edit_input(activation, 0, partial(_copied, editor))


def _copy_parts(editor: Editor, join: Operator) -> None:
    # Vela may fold a PAD into the window after it.
    is_pad = join.op is Op.PAD and not any(reader.op in PADDED for reader in readers_of(editor, join.outputs[0]))
    for position, x in enumerate(join.inputs if is_pad or join.op is Op.CONCAT else ()):
        is_reshaped = _padded(source_of(x)) != _padded(x)  # its producer cannot write it into place
        if x.dtype in _NARROW and x.data is None and (is_reshaped or _is_finished(editor, x)):
            editor.edit_input(join, position, partial(_copied, editor))


def _copy_slice(editor: Editor, cut: Operator) -> None:
    part = cut.outputs[0]
    if cut.op is Op.SLICE and part.dtype in _NARROW and _is_stored(editor, part):
        editor.edit_output(cut, partial(_copied, editor))


def _is_stored(editor: Editor, part: Value) -> bool:
    """Whether a slice has to be copied out, as its reader wants it in another shape."""

    def reshapes(reader: Operator) -> bool:
        if reader.op is Op.RESCALE and reader.outputs[0].dtype is DType.INT32:
            return any(map(reshapes, editor.readers(reader.outputs[0])))
        return is_view(reader) and _padded(reader.outputs[0]) != _padded(part)

    return editor.is_output(part) or any(map(reshapes, editor.readers(part)))


def _padded(value: Value) -> tuple[int, ...]:
    return (1,) * (6 - len(value.shape)) + value.shape


def _is_finished(editor: Editor, x: Value) -> bool:
    """Whether the operation that writes the value cannot take on its reader's work."""
    return maker_of(x) in (None, Op.SLICE, Op.GATHER, Op.CONCAT) or only_reader(editor, x) is None


def _copied(editor: Editor, x: Value) -> Value:
    operands = (_converted(editor, each, DType.INT32) for each in (x, editor.scalar(x.dtype.bounds[0], x)))
    return _converted(editor, editor.add(Op.MAXIMUM, *operands), x.dtype)


def _converted(editor: Editor, x: Value, dtype: DType, zero_point: Value | None = None) -> Value:
    """Vela fuses a widening only if both operands have one, so that of a constant is not folded."""
    unit = editor.const([1 << 30], DType.INT32), editor.const([30], DType.INT8)
    zeros = zero_point or editor.const([0], x.dtype), editor.const([0], dtype)
    rounding = RoundingMode.SINGLE_ROUND
    return editor.add_unfolded(
        Op.RESCALE, x, *unit, *zeros, out=dtype, scale32=True, rounding_mode=rounding, per_channel=False
    )
