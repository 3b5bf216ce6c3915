"""What Vela refuses or gets wrong for Ethos-U55 and Ethos-U65, as far as one operator shows it.

Vela's own list of supported operators is stricter than Vela. These rules follow what its command streams compute.
"""

from collections.abc import Callable, Iterator
from math import prod

from .dtypes import DType
from .enums import OPS_OF_1_1, Op, ResizeMode
from .ir import Operator
from .operators.conversion import resize_axes
from .operators.windows import dilation_of, kernel_of

_ABSENT = {
    *(Op.BITWISE_AND, Op.BITWISE_OR, Op.BITWISE_XOR, Op.BITWISE_NOT, Op.INTDIV, Op.LOGICAL_RIGHT_SHIFT),
    *(Op.GATHER, Op.SCATTER, Op.COND_IF, Op.WHILE_LOOP, Op.CUSTOM),
}
_ABSENT_INPUTS = {
    **dict.fromkeys((Op.MATMUL, Op.ARGMAX, Op.TRANSPOSE_CONV2D), (DType.INT16,)),
    **dict.fromkeys((Op.REDUCE_MAX, Op.REDUCE_MIN, Op.REVERSE), (DType.INT32,)),
    **dict.fromkeys((Op.ARITHMETIC_RIGHT_SHIFT, Op.LOGICAL_LEFT_SHIFT), (DType.INT8, DType.INT16)),
}
_CONVOLUTIONS = (Op.CONV2D, Op.CONV3D, Op.DEPTHWISE_CONV2D)
MAX_STRIDE = 3
RESIZE_FACTORS = (2, 4, 8)
_MAX_PADDED_AVERAGE = 8
_MAX_ARGMAX = 127
_MAX_AXIS = 2**16
_BIAS_BITS = 40


def u55_rules(operator: Operator) -> Iterator[str]:
    op, dtypes = operator.op, {value.dtype for value in (*operator.inputs, *operator.outputs)}
    if op in _ABSENT or op in OPS_OF_1_1:
        yield f"the NPU has no {op.name}"
    elif any(dtype.is_float for dtype in dtypes):
        yield "the NPU has no floating point"
    elif DType.INT64 in dtypes:
        yield "the NPU has no int64"
    elif DType.BOOL in dtypes:
        yield "the NPU has no bool tensors"
    elif op in _ABSENT_INPUTS and operator.inputs[0].dtype in _ABSENT_INPUTS[op]:
        yield f"the NPU has no {op.name} of {operator.inputs[0].dtype}"
    elif op in _RULES:
        yield from _RULES[op](operator)


def _window(operator: Operator) -> Iterator[str]:
    op, kernel, pad = operator.op, kernel_of(operator), operator.integers("pad")
    sizes = operator.outputs[0].shape[1:-1]
    stride = [step if size > 1 else 1 for step, size in zip(operator.integers("stride"), sizes, strict=True)]
    if op is Op.CONV3D and (kernel[0] > 1 or any(pad[:2])):
        yield "CONV3D must have kernel 1 and no padding in depth"
    if op is Op.CONV3D and operator.inputs[0].dtype is DType.INT16 and stride[0] > 1:
        yield "an int16 CONV3D must have stride 1 in depth"
    if op is Op.AVG_POOL2D and any(pad) and max(kernel) > _MAX_PADDED_AVERAGE:
        yield f"a padded average must be at most {_MAX_PADDED_AVERAGE} high and wide"
    # Vela unrolls a larger stride into one operation for each output position.
    unrolls = op is not Op.DEPTHWISE_CONV2D and not any(pad) and max(dilation_of(operator)) == 1
    if max(stride) > MAX_STRIDE and not unrolls:
        yield f"a stride above {MAX_STRIDE} must be without padding or dilation, and not depthwise"
    if any(value.data is None for value in operator.inputs[1:]):
        yield "weights and bias must be constants"
    bias = operator.inputs[2].data if op in _CONVOLUTIONS else None
    if bias is not None and max(int(bias.max()), ~int(bias.min())).bit_length() >= _BIAS_BITS:
        yield f"a bias must fit in {_BIAS_BITS} bits"
    if op in (Op.CONV2D, Op.CONV3D) and operator.inputs[0].shape[-1] > _MAX_AXIS:
        yield f"a convolution takes at most {_MAX_AXIS} channels"


def _transposed_convolution(operator: Operator) -> Iterator[str]:
    axes = zip(operator.integers("stride"), operator.inputs[0].shape[1:3], kernel_of(operator), strict=True)
    strides = {stride for stride, size, kernel in axes if size > 1 or kernel > 1}
    if not (strides <= {1} or strides == {2}):
        yield "the stride must be 1 or 2, and the same in height and width unless one of them is flat"


def _argmax(operator: Operator) -> Iterator[str]:
    shape = operator.inputs[0].shape
    if operator.integer("axis") != len(shape) - 1 or shape[-1] > _MAX_ARGMAX or prod(shape[:-3]) > 1:
        yield f"ARGMAX must be over a last axis of at most {_MAX_ARGMAX}, with a batch of 1"


def _reverse(operator: Operator) -> Iterator[str]:
    shape = operator.inputs[0].shape
    if operator.integer("axis") == len(shape) - 1 and len(shape) <= 4 and prod(shape[:-3]) == 1:
        yield "the last axis cannot be reversed; reshape it to be the one before"


def _transpose(operator: Operator) -> Iterator[str]:
    x = operator.inputs[0]
    moved = [axis for axis in operator.integers("perms") if x.shape[axis] > 1]
    if moved == sorted(moved):
        return
    if max(x.shape) > _MAX_AXIS:
        yield f"TRANSPOSE takes axes of at most {_MAX_AXIS}"
    elif x.dtype is DType.INT32 and moved[-1] == len(x.shape) - 1 and x.shape[-1] > _MAX_AXIS // 4:
        yield f"an int32 TRANSPOSE keeps a last axis of at most {_MAX_AXIS // 4} in place"


def _cast(operator: Operator) -> Iterator[str]:
    if operator.outputs[0].dtype.bits < operator.inputs[0].dtype.bits:
        yield "a narrowing CAST saturates on the NPU, where it should keep the low bits"


def _right_shift(operator: Operator) -> Iterator[str]:
    if not operator.attrs["round"]:
        yield "the NPU's ARITHMETIC_RIGHT_SHIFT always rounds"


def _rescale(operator: Operator) -> Iterator[str]:
    x = operator.inputs[0]
    if x.dtype is DType.INT48 and (x.producer is None or x.producer.op not in _CONVOLUTIONS):
        yield "an int48 input must come straight from a convolution"


def _resize(operator: Operator) -> Iterator[str]:
    source, axes = operator.inputs[0].shape, resize_axes(operator)
    nearest = operator.attrs["mode"] is ResizeMode.NEAREST
    if all(axis[1:] == (axis[0], 0, 0) and (nearest or axis[0] == 1) for axis in axes):
        return
    if nearest and source[1:3] == (1, 1):
        return
    half_pixel = all(denominator == 2 and numerator == 2 - 2 * offset for numerator, denominator, offset, _ in axes)
    aligned = all((denominator, offset, border) == (1, 0, 0) for _, denominator, offset, border in axes)
    factors = {axis[0] // axis[1] for axis, size in zip(axes, source[1:3], strict=True) if size > 1}
    if not nearest:
        yield "the NPU has no bilinear RESIZE"
    elif source[0] > 1 or not (half_pixel or aligned) or not factors.issubset(RESIZE_FACTORS):
        yield "RESIZE must enlarge a batch of 1 by 2, 4 or 8, with half-pixel centres or aligned corners"


_RULES: dict[Op, Callable[[Operator], Iterator[str]]] = {
    **dict.fromkeys((*_CONVOLUTIONS, Op.AVG_POOL2D, Op.MAX_POOL2D), _window),
    Op.TRANSPOSE_CONV2D: _transposed_convolution,
    Op.ARGMAX: _argmax,
    Op.REVERSE: _reverse,
    Op.TRANSPOSE: _transpose,
    Op.CAST: _cast,
    Op.ARITHMETIC_RIGHT_SHIFT: _right_shift,
    Op.RESCALE: _rescale,
    Op.RESIZE: _resize,
}
