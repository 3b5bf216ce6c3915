"""For each of Vela's faults: which operators would meet it, and the cheapest edit that avoids it."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import partial

import numpy as np

from ethosu_backend.rewrites import forms
from ethosu_backend.rewrites.fusion import (
    FIXED_FACTORS,
    LONGEST_STRIDE,
    WIDEST_DILATION,
    are_short,
    has_several_writers,
    in_velas_order,
    is_fused_on_u55,
    is_joined,
    largest_scale,
    operand_rescales,
    output_rescale,
    slice_behind,
)
from tosa_opt.editor import Editor
from tosa_opt.queries import (
    ACTIVATIONS,
    CONVOLUTIONS,
    ELEMENTWISE,
    EXTREMES,
    REDUCTIONS,
    SUMS,
    constant,
    is_multiplied,
    is_view,
    is_wide,
    maker_of,
    only_reader,
    readers_of,
    source_of,
    uses_of,
    views_of,
)
from tosa_opt.windows import PADDED, dilation_of, is_split
from tosa_spec import DType, Op, Operator, Value

Workaround = Callable[[Editor], None]

_LONGEST_CHAIN = 4
_REORDERS = (Op.TRANSPOSE, Op.REVERSE)


def everywhere(form: Callable[[Editor, Operator], bool]) -> Workaround:
    """For a fault that strikes wherever the form applies."""

    def apply(editor: Editor) -> None:
        for operator in editor.graph.operators:
            form(editor, operator)

    return apply


# A RESCALE beside an operator that only moves data


def shield_rescales_from_slices(editor: Editor) -> None:
    for rescale in _unfused_on_u55(editor):
        if slice_behind(rescale.inputs[0]):
            forms.barrier_before(editor, rescale)
        if is_joined(editor, rescale.outputs[0]):
            forms.barrier_after(editor, rescale)


def shield_rescales_from_joins(editor: Editor) -> None:
    for rescale in _unfused_on_u55(editor):
        if has_several_writers(rescale.inputs[0]):
            forms.barrier_before(editor, rescale)


def _unfused_on_u55(editor: Editor) -> Iterator[Operator]:
    for rescale in editor.each(Op.RESCALE):
        if (is_wide(rescale.inputs[0]) or is_wide(rescale.outputs[0])) and not is_fused_on_u55(editor, rescale):
            yield rescale


def shield_rescales_between_joins(editor: Editor) -> None:
    for rescale in editor.each(Op.RESCALE):
        if has_several_writers(rescale.inputs[0]) and maker_of(rescale.inputs[0]) not in CONVOLUTIONS:
            is_taken = not is_wide(rescale.inputs[0]) and is_fused_on_u55(editor, rescale)  # by its reader
            is_reshaped = rescale.inputs[0] is not source_of(rescale.inputs[0]) and not is_taken
            if is_joined(editor, rescale.outputs[0]) or rescale.attrs["per_channel"] or is_reshaped:
                forms.barrier_before(editor, rescale)


def keep_rescales_single(editor: Editor) -> None:
    """Vela copies one that is not fused into its producer, if all that read it may be elementwise operations."""
    for rescale in editor.each(Op.RESCALE):
        x, result, producer = rescale.inputs[0], rescale.outputs[0], source_of(rescale.inputs[0]).producer
        absorbs = producer is not None and output_rescale(editor, producer) is rescale
        if absorbs and is_wide(x) and is_fused_on_u55(editor, rescale):  # a U85 fuses no less
            continue
        uses = list(_uses_past_widenings(editor, result))
        slices = [reader for reader, _ in uses if reader.op is Op.SLICE]
        if len(uses) > 1 or any(len(readers_of(editor, part.outputs[0])) > 1 for part in slices):
            is_convolved = any(reader.op in CONVOLUTIONS for reader in readers_of(editor, result))
            if not is_convolved and (slices or any(view.shape != result.shape for _, view in uses)):
                forms.barrier_after(editor, rescale)
            elif absorbs and maker_of(x) is Op.RESCALE and source_of(x).shape != x.shape:  # the two would merge
                forms.barrier_before(editor, rescale)


def _uses_past_widenings(editor: Editor, value: Value) -> Iterator[tuple[Operator, Value]]:
    for reader, view in filter(None, uses_of(editor, value)):
        if reader.op is Op.RESCALE and is_wide(reader.outputs[0]) and only_reader(editor, reader.outputs[0]):
            yield from filter(None, uses_of(editor, reader.outputs[0]))
        else:
            yield reader, view


def shield_widenings(editor: Editor) -> None:
    for rescale in editor.each(Op.RESCALE):
        x, reader = rescale.inputs[0], only_reader(editor, rescale.outputs[0])
        if rescale.outputs[0].dtype.bits <= x.dtype.bits or largest_scale(rescale) <= 1 or constant(rescale, 3):
            continue
        # Vela prefers to fuse it into an operator whose operands are both rescaled.
        is_taken = reader is not None and reader.op in (*SUMS, *EXTREMES) and operand_rescales(editor, reader)
        if not is_taken and _could_take_a_scale(x):
            forms.barrier_before(editor, rescale)


def _could_take_a_scale(value: Value) -> bool:
    pending, seen = [value], set[Operator]()
    while pending:
        producer = source_of(pending.pop()).producer
        if producer is None or producer.op in ACTIVATIONS or producer in seen:
            continue
        seen.add(producer)
        if producer.op in (Op.CONCAT, Op.PAD, Op.SLICE, Op.TRANSPOSE):
            pending += producer.inputs
        elif producer.op is not Op.TILE and (producer.op is not Op.RESCALE or largest_scale(producer) == 1):
            return True
    return False


def keep_stored_shapes_true(editor: Editor) -> None:
    """Vela sizes a tensor for its last reshape, so no reader may go back to the writer's shape unseen."""
    for view in filter(is_view, editor.each(Op.RESHAPE, Op.TRANSPOSE)):
        result, readers = view.outputs[0], list(editor.readers(view.outputs[0]))
        source = source_of(result)
        if _last_two(source.shape) == _last_two(result.shape):
            continue
        if all(_is_reshaped_rescale(editor, reader) for reader in readers):
            for rescale in readers:
                editor.replace(rescale, partial(_rescaled_before_view, editor, rescale, source))
    for reduction in editor.each(*REDUCTIONS, Op.ARGMAX):
        shape, axis, source = reduction.inputs[0].shape, reduction.integer("axis"), source_of(reduction.inputs[0])
        read, written = (shape[axis], math.prod(shape[axis + 1 :])), _last_two(source.shape)
        if source.producer is not None and source.producer.op is Op.REDUCE_SUM:
            is_transposed = (after := source.producer.integer("axis") + 1) < len(source.shape)
            written = (math.prod(source.shape[after:]), 1) if is_transposed else written
        if read == written != _last_two(shape):
            forms.copy_before(editor, reduction)


def _last_two(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, 1, *shape)[-2:]


def _is_reshaped_rescale(editor: Editor, operator: Operator) -> bool:
    is_plain = operator.op is Op.RESCALE and not operator.attrs["per_channel"]
    return is_plain and any(map(is_view, editor.readers(operator.outputs[0])))


def _rescaled_before_view(editor: Editor, rescale: Operator, source: Value) -> Value:
    result = editor.add(Op.RESCALE, source, *rescale.inputs[1:], out=rescale.outputs[0].dtype, **rescale.attrs)
    return editor.add(Op.RESHAPE, result, editor.graph.shape(rescale.outputs[0].shape))


# Slices and concatenations beside an operator that Vela splits or rewrites


def shield_split_windows(editor: Editor) -> None:
    for window in editor.each(*PADDED, Op.AVG_POOL2D):
        if slice_behind(window.inputs[0]) and is_split(window, LONGEST_STRIDE, WIDEST_DILATION):
            forms.barrier_before(editor, window)


def pad_split_windows(editor: Editor) -> None:
    for window in editor.each(*PADDED):
        sides = zip(dilation_of(window), window.inputs[0].shape[1:3], strict=True)
        is_narrow = any(gap > max(size, WIDEST_DILATION) for gap, size in sides)
        if is_narrow or (window.op is Op.MAX_POOL2D and max(window.integers("stride")) > LONGEST_STRIDE):
            forms.pad_apart(editor, window)


def keep_pads(editor: Editor) -> None:
    for convolution in editor.each(*CONVOLUTIONS):
        pad = source_of(convolution.inputs[0]).producer
        if pad is not None and pad.op is Op.PAD and constant(pad, 2) == 0 and constant(convolution, 3) != 0:
            forms.barrier_before(editor, convolution)


def shield_products_from_slices(editor: Editor) -> None:
    for product in editor.each(Op.MATMUL):
        part, shape = slice_behind(product.inputs[0]), product.inputs[0].shape
        if part is not None and (shape[0] > 1 or part.inputs[0].shape[-2:] != shape[-2:]):
            forms.barrier_before(editor, product)


def shield_reductions(editor: Editor) -> None:
    for reduction in editor.each(*REDUCTIONS, Op.ARGMAX):
        first = source_of(reduction.inputs[0]).producer
        first = first if first is not None and first.op is Op.RESCALE else reduction
        if slice_behind(first.inputs[0]):
            forms.barrier_before(editor, first)
        last = output_rescale(editor, reduction) or reduction
        if reduction.op is not Op.REDUCE_SUM and is_joined(editor, last.outputs[0]):
            forms.copy_after(editor, last)


def shield_unary_results(editor: Editor) -> None:
    for operator in editor.each(Op.ABS, Op.CLZ, Op.BITWISE_NOT, Op.LOGICAL_NOT):
        if is_joined(editor, (last := output_rescale(editor, operator) or operator).outputs[0]):
            forms.copy_after(editor, last)


def shield_multiplied_channels(editor: Editor) -> None:
    for convolution in filter(is_multiplied, editor.each(Op.DEPTHWISE_CONV2D)):
        last = output_rescale(editor, convolution) or convolution
        if is_joined(editor, last.outputs[0]):
            forms.barrier_after(editor, last)


def unshare_rewritten_operands(editor: Editor) -> None:
    for select in editor.each(Op.SELECT):
        for position, operand in enumerate(list(select.inputs)):
            if _is_stored_otherwise(editor, operand):
                forms.copy_before(editor, select, position)


def unshare_minima(editor: Editor) -> None:
    for minimum in editor.each(Op.REDUCE_MIN):
        if _is_stored_otherwise(editor, minimum.inputs[0]):
            forms.copy_before(editor, minimum)
        if _is_stored_otherwise(editor, minimum.outputs[0]):
            forms.copy_after(editor, minimum)


def _is_stored_otherwise(editor: Editor, value: Value) -> bool:
    """Whether a view that does not lead to the value gives its tensor another shape."""
    path = [value]
    while (producer := path[-1].producer) is not None and is_view(producer):
        path.append(producer.inputs[0])
    return any(view.shape != value.shape for view in views_of(editor, path[-1]) if view not in path)


# Operators that Vela packs into one operation


def keep_operand_factors_apart(editor: Editor) -> None:
    for operator in editor.each(*SUMS):
        if (rescales := operand_rescales(editor, operator)) and output_rescale(editor, operator):
            factors = sorted(map(largest_scale, rescales))
            if are_short(factors) and factors[0] < factors[1] != FIXED_FACTORS[rescales[0].inputs[0].dtype]:
                forms.copy_after(editor, operator)


def break_chains_of_tables(editor: Editor) -> None:
    def tables_before(value: Value, links: int) -> Iterator[Operator]:
        """Those in a chain that ends in the value, and has `links` more operations after it."""
        producer = source_of(value).producer
        if producer is None or only_reader(editor, value) is None or links >= _LONGEST_CHAIN:
            return
        if producer.op is Op.TABLE and links:
            yield producer
        if producer.op in (*ELEMENTWISE, *ACTIVATIONS, Op.RESCALE):
            for operand in producer.inputs:
                yield from tables_before(operand, links + (producer.op in ELEMENTWISE))

    for table in editor.each(Op.TABLE):
        if any(DType.INT16 in (table.inputs[0].dtype, t.inputs[0].dtype) for t in tables_before(table.inputs[0], 0)):
            forms.copy_before(editor, table)


def keep_activations_apart(editor: Editor) -> None:
    for reorder in editor.each(*_REORDERS):
        before, after = source_of(reorder.inputs[0]).producer, only_reader(editor, reorder.outputs[0])
        if before is not None and before.op is Op.RESCALE:
            before = source_of(before.inputs[0]).producer
        if before and after and before.op in ACTIVATIONS and after.op in ACTIVATIONS and not is_view(reorder):
            forms.copy_before(editor, after)


def give_tables_room(editor: Editor) -> None:
    for table in editor.each(Op.TABLE):
        producer = source_of(table.inputs[0]).producer
        if producer is not None and producer.op is Op.RESCALE:
            producer = source_of(producer.inputs[0]).producer
        if producer is not None and (producer.op is Op.TRANSPOSE or is_multiplied(producer)):
            forms.copy_before(editor, table)


def reload_tables(editor: Editor) -> None:
    """Vela loads a table again after any operation without one, except after a transpose or a product."""
    loaded, lost = set[bytes](), set[bytes]()
    for operator in in_velas_order(editor.graph):
        if operator.op is Op.TABLE and (entries := operator.inputs[1].data) is not None:
            if entries.tobytes() in lost:
                forms.copy_before(editor, operator)
                forms.barrier_before(editor, operator)
                loaded, lost = set(), set()
            loaded.add(entries.tobytes())
        elif operator.op is Op.MATMUL or (operator.op is Op.TRANSPOSE and not is_view(operator)):
            lost |= loaded
        elif operator.op in (*CONVOLUTIONS, *ELEMENTWISE, *REDUCTIONS, Op.MAX_POOL2D):
            reader = only_reader(editor, (output_rescale(editor, operator) or operator).outputs[0])
            if reader is None or reader.op is not Op.TABLE:
                loaded, lost = set(), set()


def store_wrapped_results(editor: Editor) -> None:
    for operator in editor.each(Op.CAST, Op.LOGICAL_LEFT_SHIFT, Op.LOGICAL_RIGHT_SHIFT):
        x, result, reader = operator.inputs[0], operator.outputs[0], only_reader(editor, operator.outputs[0])
        wraps = not is_wide(result) and (operator.op is not Op.CAST or x.dtype.bits > result.dtype.bits)
        if wraps and reader is not None and reader.op in (*ACTIVATIONS, Op.RESCALE):
            forms.copy_after(editor, operator)


def widen_before_counting_bits(editor: Editor) -> None:
    for operator in editor.each(Op.CLZ, Op.LOGICAL_RIGHT_SHIFT):
        rescale = source_of(operator.inputs[0]).producer
        if rescale is not None and rescale.op is Op.RESCALE and rescale.inputs[0].dtype is not operator.inputs[0].dtype:
            forms.copy_before(editor, operator)


def keep_widenings_from_resizes(editor: Editor) -> None:
    for resize in editor.each(Op.RESIZE):
        rescale = source_of(resize.inputs[0]).producer
        if rescale and rescale.op is Op.RESCALE and rescale.inputs[0].dtype.bits < resize.inputs[0].dtype.bits:
            forms.barrier_before(editor, resize)
        if (after := output_rescale(editor, resize)) and after.outputs[0].dtype.bits > resize.outputs[0].dtype.bits:
            forms.barrier_after(editor, resize)


def await_indexed_copies(editor: Editor) -> None:
    """A kernel that reads the result and nothing else comes next, and has to wait for the DMA."""
    for operator in editor.each(Op.GATHER, Op.SCATTER):
        reader = only_reader(editor, operator.outputs[0])
        if operator.inputs[1].data is None and (reader is None or reader.op not in (*ACTIVATIONS, *CONVOLUTIONS)):
            forms.barrier_after(editor, operator)


# Tensors that Vela takes for the same


def copy_shared_bool_outputs(editor: Editor) -> None:
    for output in editor.graph.outputs:
        source = source_of(output)
        is_shared = source.producer is None or len(list(uses_of(editor, source))) > 1
        if output.dtype is DType.BOOL and output.producer is not None and is_shared:
            forms.copy_for_output(editor, output.producer)


def keep_transposed_outputs(editor: Editor) -> None:
    for output in editor.graph.outputs:
        # Vela transposes a product's second operand.
        is_transposed = any(
            [reader.op for reader in readers] in ([Op.TRANSPOSE], [Op.MATMUL])
            for readers in (editor.readers(output), readers_of(editor, source_of(output)))
        )
        if is_transposed and output.producer is not None:
            forms.copy_for_output(editor, output.producer)


def tell_convolutions_apart(editor: Editor, exactly: bool = False) -> None:
    """`exactly` keeps every bit, at the price of an ADD for each bias."""

    def scales_of(convolution: Operator) -> Hashable:
        rescale = output_rescale(editor, convolution)
        scales = [np.asarray(value.data, np.float64) for value in rescale.inputs[1:3]] if rescale else [1.0, 0.0]
        return convolution.inputs[1].shape, np.asarray(scales[0] / 2 ** scales[1]).tobytes()

    alike: dict[Hashable, list[Operator]] = {}
    for convolution in editor.each(*CONVOLUTIONS):
        if convolution.inputs[1].data is not None and convolution.inputs[2].data is not None:
            alike.setdefault(scales_of(convolution), []).append(convolution)
    for group in filter(lambda group: len(group) > 1, alike.values()):
        biases: dict[bytes, dict[bytes, int]] = {}
        for convolution in group:
            weights, bias = (np.asarray(value.data) for value in convolution.inputs[1:3])
            seen = biases.setdefault(weights.tobytes(), {})
            turn = seen.setdefault(bias.astype(np.int64).tobytes(), len(seen))
            if turn and not exactly and not forms.lower_one_multiplier(editor, convolution, turn - 1):
                forms.add_bias_apart(editor, convolution)
        for convolution in group if exactly else ():
            if len(biases[np.asarray(convolution.inputs[1].data).tobytes()]) > 1:
                forms.add_bias_apart(editor, convolution)
