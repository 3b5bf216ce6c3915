"""What Vela 5.2 will make of a graph, as far as its faults depend on that.

Vela first removes reshapes. It then fuses each RESCALE into a neighbour where it can, and only after that turns slices
and concatenations into offsets of their neighbours. Most faults strike a RESCALE that is still there by then.
"""

from collections.abc import Iterator

import numpy as np

from tosa_opt.editor import Editor
from tosa_opt.queries import (
    CONVOLUTIONS,
    EXTREMES,
    SUMS,
    constant,
    is_wide,
    only_reader,
    source_of,
)
from tosa_spec import DType, Graph, Op, Operator, Value

LONGEST_STRIDE, WIDEST_DILATION = 3, 2
FIXED_FACTORS = {DType.INT8: 1 << 19, DType.INT16: 1 << 14}
"""In a sum with unequal factors, the U55 scales one operand freely, and the other always by this."""


def slice_behind(value: Value) -> Operator | None:
    """The SLICE that Vela may leave to the value's reader. It can pass one on through a copy."""
    producer = source_of(value).producer
    if producer is not None and producer.op is Op.TILE and producer.inputs[0].shape == producer.outputs[0].shape:
        return slice_behind(producer.inputs[0])
    return producer if producer is not None and producer.op is Op.SLICE else None


def is_joined(editor: Editor, value: Value) -> bool:
    """Whether its producer may be told to write it straight into a part of a larger tensor."""
    reader = only_reader(editor, value)
    return reader is not None and reader.op in (Op.CONCAT, Op.PAD)


def has_several_writers(value: Value) -> bool:
    producer = source_of(value).producer
    if producer is None:
        return False
    if producer.op in (Op.CONV2D, Op.MAX_POOL2D, Op.AVG_POOL2D):
        return max(producer.integers("stride")) > LONGEST_STRIDE
    return producer.op in (Op.CONCAT, Op.PAD) or (
        producer.op is Op.TILE and producer.inputs[0].shape != producer.outputs[0].shape
    )


def in_velas_order(graph: Graph) -> Iterator[Operator]:
    """Depth first from the outputs, the last output and the last operand first."""
    stack, seen = [(value.producer, False) for value in graph.outputs], set[Operator]()
    while stack:
        operator, is_ready = stack.pop()
        if operator is not None and is_ready:
            yield operator
        elif operator is not None and operator not in seen:
            seen.add(operator)
            stack += [(operator, True), *((value.producer, False) for value in operator.inputs)]


def largest_scale(rescale: Operator) -> float:
    multipliers, shifts = (np.asarray(operand.data, np.float64) for operand in rescale.inputs[1:3])
    return float((multipliers / 2**shifts).max())


def is_unsigned(rescale: Operator) -> bool:
    return bool(rescale.attrs["input_unsigned"] or rescale.attrs["output_unsigned"])


def operand_rescales(editor: Editor, operator: Operator) -> tuple[Operator, Operator] | None:
    """The two that widen the operands of a binary operator from one type, if it is their only reader."""
    first, second = (source_of(value).producer for value in operator.inputs[:2])
    for rescale, value in zip((first, second), operator.inputs, strict=False):
        if rescale is None or rescale.op is not Op.RESCALE or only_reader(editor, value) is not operator:
            return None
        # Vela keeps one that might saturate.
        if rescale.attrs["per_channel"] or largest_scale(rescale) * 2.0 ** rescale.inputs[0].dtype.bits > 2**31:
            return None
    assert first is not None and second is not None
    is_alike = first.inputs[0].dtype is second.inputs[0].dtype and not is_wide(first.inputs[0])
    return (first, second) if is_alike and not (is_unsigned(first) or is_unsigned(second)) else None


def output_rescale(editor: Editor, operator: Operator) -> Operator | None:
    reader = only_reader(editor, operator.outputs[0])
    return reader if reader is not None and reader.op is Op.RESCALE and constant(reader, 3) == 0 else None


def is_fused_on_u55(editor: Editor, rescale: Operator) -> bool:
    """Whether Vela is sure to fuse a RESCALE to or from int32 in time. The U55 has no operation for one."""
    producer, reader = source_of(rescale.inputs[0]).producer, only_reader(editor, rescale.outputs[0])
    if producer is not None and is_wide(rescale.inputs[0]) and output_rescale(editor, producer) is rescale:
        if producer.op in CONVOLUTIONS:
            return True
        if rescale.attrs["per_channel"] or is_wide(rescale.outputs[0]):
            return False
        if producer.op is Op.TABLE:
            return largest_scale(rescale) == 2**-7 and rescale.outputs[0].dtype is DType.INT16
        if producer.op in (Op.MATMUL, Op.REDUCE_SUM):
            return True
        is_unit = largest_scale(rescale) == 1
        if producer.op in EXTREMES or (producer.op is Op.MUL and constant(producer, 2)):
            return is_unit
        return producer.op in (*SUMS, Op.MUL) and (is_unit or _takes_operands_on_u55(editor, producer))
    if reader is None or reader.op not in (*SUMS, *EXTREMES, Op.MUL):
        return False
    return _takes_operands_on_u55(editor, reader)


def _takes_operands_on_u55(editor: Editor, operator: Operator) -> bool:
    if (rescales := operand_rescales(editor, operator)) is None:
        return False
    factors = sorted(map(largest_scale, rescales))
    if factors == [1, 1]:
        return True
    after = output_rescale(editor, operator)
    if operator.op not in SUMS or after is None or after.attrs["per_channel"] or is_wide(after.outputs[0]):
        return False
    return are_short(factors) or factors[0] < factors[1] == FIXED_FACTORS[rescales[0].inputs[0].dtype]


def are_short(factors: list[float]) -> bool:
    """Whether they fit the U55's two 16-bit operand factors."""
    return all(factor.is_integer() and factor < 1 << 15 for factor in factors)
