"""Convolutions, pools, matrix products and Fourier transforms."""

from collections.abc import Iterator, Sequence
from itertools import product

from ..dtypes import UNKNOWN, DType, Shape
from ..enums import Op
from ..errors import TosaError
from ..tensors import may_equal
from .attributes import BLOCK_SIZE, NAN_MODE, Attribute, Kind
from .definition import (
    Definition,
    Operand,
    awaits_shapes,
    differ,
    extents,
    length_of,
    parameter,
    scalar,
    scales_at,
    times,
    zero_points,
)
from .elementwise import broadcast
from .signatures import (
    BF16,
    FLOATS,
    FP8S,
    FP16,
    FP32,
    INT4,
    INT8,
    INT16,
    INT32,
    INT48,
    SCALE,
    SCALED,
    SCALED_ELEMENTS,
    SHAPE,
    Signature,
    signature,
    since_1_1,
    uniform,
    with_scales,
)
from .uses import Use

MAX_KERNEL = MAX_STRIDE = 8192

WINDOW_OPERANDS = {
    Op.MAX_POOL2D_ADAPTIVE: {"kernel": 1, "stride": 2, "pad": 3},
    Op.AVG_POOL2D_ADAPTIVE: {"kernel": 3, "stride": 4, "pad": 5},
    Op.CONV2D_BLOCK_SCALED: {"pad": 5, "stride": 6, "dilation": 7},
}
"""The positions of the shape operands that these operators have in place of attributes."""


def setting_of(operator: Use, name: str) -> Shape:
    """The kernel, stride, pad or dilation, from an attribute or an operand."""
    if operator.op in WINDOW_OPERANDS:
        return extents(operator, WINDOW_OPERANDS[operator.op][name])
    return operator.integers(name)


def _has(operator: Use, name: str) -> bool:
    return name in WINDOW_OPERANDS.get(operator.op, operator.attrs)


def _weight(operator: Use) -> Shape:
    return operator.inputs[2 if operator.op in (Op.CONV2D_BLOCK_SCALED, Op.MATMUL_T_BLOCK_SCALED) else 1].shape


def kernel_of(operator: Use) -> Shape:
    """The spatial extents of a pool's window or a convolution's weights."""
    if _has(operator, "kernel"):
        return setting_of(operator, "kernel")
    return _weight(operator)[:2] if operator.op is Op.DEPTHWISE_CONV2D else _weight(operator)[1:-1]


def dilation_of(operator: Use) -> Shape:
    return setting_of(operator, "dilation") if _has(operator, "dilation") else (1, 1)


def _at_least(least: int, **attributes: Sequence[int]) -> None:
    for name, numbers in attributes.items():
        if min(numbers) < least:
            raise TosaError(f"{name} {list(numbers)} must be at least {least}")


def _slide(operator: Use, channels: int) -> Shape:
    batch, *sizes, _ = operator.inputs[0].shape
    if operator.op in WINDOW_OPERANDS:
        for name, position in WINDOW_OPERANDS[operator.op].items():
            length_of(operator, position, 4 if name == "pad" else 2)
        if awaits_shapes(operator):
            return (batch, UNKNOWN, UNKNOWN, channels)
    kernel, dilation = kernel_of(operator), dilation_of(operator)
    stride, pad = setting_of(operator, "stride"), setting_of(operator, "pad")
    if _has(operator, "kernel"):
        _at_least(1, kernel=kernel)
    _at_least(1, stride=stride, dilation=dilation)
    _at_least(0, pad=pad)
    result = [batch]
    for axis, size in enumerate(sizes):
        if UNKNOWN in (size, kernel[axis]):
            result.append(UNKNOWN)
            continue
        padded, window = size + pad[2 * axis] + pad[2 * axis + 1], (kernel[axis] - 1) * dilation[axis] + 1
        if padded < window:
            raise TosaError(f"the window of {window} is larger than the padded input of {padded}")
        if (padded - window) % stride[axis]:
            raise TosaError(f"stride {stride[axis]} must divide padded input minus window, {padded} - {window}")
        result.append((padded - window) // stride[axis] + 1)
    return (*result, channels)


def _pool_shape(operator: Use) -> Shape:
    return _slide(operator, operator.inputs[0].shape[3])


def _output_channels(operator: Use) -> int:
    image, weight = operator.inputs[0].shape, _weight(operator)
    bias = operator.inputs[4 if operator.op is Op.CONV2D_BLOCK_SCALED else 2].shape
    depthwise = operator.op is Op.DEPTHWISE_CONV2D
    taken, made = (weight[2], times(weight[2], weight[3])) if depthwise else (weight[-1], weight[0])
    if differ(taken, image[-1]):
        raise TosaError(f"the weights take {taken} channels, but the input has {image[-1]}")
    if bias[0] != 1 and differ(bias[0], made):
        raise TosaError(f"the bias must have 1 or {made} elements, not {bias[0]}")
    return made


def _convolution_shape(operator: Use) -> Shape:
    return _slide(operator, _output_channels(operator))


def _transposed_shape(operator: Use) -> Shape:
    batch, *sizes, _ = operator.inputs[0].shape
    kernel, stride, pad = kernel_of(operator), operator.integers("stride"), operator.integers("out_pad")
    _at_least(1, stride=stride)
    if any(amount <= -kernel[side // 2] < 0 for side, amount in enumerate(pad)):
        raise TosaError(f"out_pad {list(pad)} must remove less than the kernel {list(kernel)}")
    grown = [UNKNOWN, UNKNOWN]
    for axis, size in enumerate(sizes):
        if UNKNOWN not in (size, kernel[axis]):
            grown[axis] = (size - 1) * stride[axis] + pad[2 * axis] + pad[2 * axis + 1] + kernel[axis]
            if grown[axis] < 1:
                raise TosaError(f"out_pad {list(pad)} leaves nothing of the result")
    return (batch, *grown, _output_channels(operator))


def _pad_inside_kernel(operator: Use) -> Iterator[str]:
    kernel, pad = kernel_of(operator), setting_of(operator, "pad")
    if any(amount >= kernel[side // 2] for side, amount in enumerate(pad)):
        yield f"pad {list(pad)} must be smaller than the kernel {list(kernel)}"


def _window_level(operator: Use) -> Iterator[str]:
    spans = [size * step for size, step in zip(kernel_of(operator), dilation_of(operator), strict=True)]
    pad = setting_of(operator, "out_pad" if operator.op is Op.TRANSPOSE_CONV2D else "pad")
    limits = (
        ("kernel", spans, MAX_KERNEL),
        ("pad", pad, MAX_KERNEL),
        ("stride", setting_of(operator, "stride"), MAX_STRIDE),
    )
    for name, numbers, limit in limits:
        if max(numbers) > limit:
            yield f"{name} {list(numbers)} exceeds {limit}"


def _product_shape(left: Shape, right: Shape) -> Shape:
    """For [...,H,C] and [...,C,W]. The axes before those broadcast, and may be fewer in one operand."""
    if differ(left[-1], right[-2]):
        raise TosaError(f"the operands must agree on the axis that is summed, not have {left[-1]} and {right[-2]}")
    rank = max(len(left), len(right))
    return (*broadcast([(1,) * (rank - len(shape)) + shape[:-2] for shape in (left, right)]), left[-2], right[-1])


def _matmul_shape(operator: Use) -> Shape:
    return _product_shape(operator.inputs[0].shape, operator.inputs[1].shape)


def _matmul_t_shape(operator: Use) -> Shape:
    *batch, width, channels = _weight(operator)
    return _product_shape(operator.inputs[0].shape, (*batch, channels, width))


def _matmul_broadcast(operator: Use) -> Iterator[str]:
    left, right = operator.inputs[0].shape, operator.inputs[1].shape
    if len(left) != 3 or len(right) != 3 or differ(left[0], right[0]):
        yield f"a product of {list(left)} and {list(right)}, rather than of [N,H,C] and [N,C,W],"


def _only_b_broadcasts(operator: Use) -> Iterator[str]:
    left, right = operator.inputs[0].shape[0], operator.inputs[2].shape[0]
    if right != 1 and differ(left, right):
        yield f"B must have a batch of 1 or {left}, not {right}"


def _fft_shape(operator: Use) -> Shape:
    batch, height, width = shape = operator.inputs[0].shape
    if height.bit_count() != 1 or width.bit_count() != 1:  # an unknown -1 has one bit too
        raise TosaError(f"height {height} and width {width} must be powers of two")
    if not may_equal(operator.inputs[-1].shape, shape):
        raise TosaError("the real and imaginary inputs must have one shape")
    return shape if operator.op is Op.FFT2D else (batch, height, UNKNOWN if width == UNKNOWN else width // 2 + 1)


def _fft_level(operator: Use) -> Iterator[str]:
    if max(operator.inputs[0].shape[1:]) > MAX_KERNEL:
        yield f"height and width must be at most {MAX_KERNEL}"


_ACC_TYPE = Attribute("acc_type", Kind.DTYPE)
_LOCAL_BOUND = Attribute("local_bound", Kind.BOOL, False)
_POOL_WINDOW = [
    Attribute("kernel", Kind.INTS, length=2),
    Attribute("stride", Kind.INTS, length=2),
    Attribute("pad", Kind.INTS, (0, 0, 0, 0), 4),
]
_FLOAT_ACCUMULATORS = [(FP16, FP32), (FP16, FP16), (BF16, FP32), (FP32, FP32)]
_CONVOLUTION_TYPES: list[tuple[DType, DType, DType, DType]] = [  # input, weight, result, accumulator
    (INT8, INT8, INT32, INT32),
    (INT8, INT4, INT32, INT32),
    (INT16, INT8, INT48, INT48),
    *((dtype, dtype, FP16, FP16) for dtype in FP8S),
    *((dtype, dtype, dtype, acc) for dtype, acc in _FLOAT_ACCUMULATORS),
]
_FACTORS = list(product((*FLOATS, *FP8S, *SCALED), repeat=2))
"""In TOSA 1.1, a product may have any two floating-point types."""
_MATRIX_RANKS = range(2, 7)


def _zero(dtype: DType) -> DType:
    return FP32 if dtype.is_block_scaled else dtype


_MIXED_CONVOLUTIONS = since_1_1(
    signature((x, weight, out, _zero(x), _zero(weight)), out, acc)
    for x, weight in _FACTORS
    for out in FLOATS
    if out is FP32 or {x, weight} & {*FLOATS} <= {out}
    for acc in dict.fromkeys((FP32, out))
)


def _transposed_products() -> Iterator[Signature]:
    yield from (signature([dtype] * 4, out) for dtype, out in [(INT8, INT32), (INT16, INT48)])
    for a, b in _FACTORS:
        for out in (FP32,) if FP32 in (a, b) else (FP32, FP16 if a is b is FP16 else BF16):
            yield signature((a, b, _zero(a), _zero(b)), out)


def _convolution(op: Op, axes: int) -> Definition:
    transposed = op is Op.TRANSPOSE_CONV2D
    tensors = [Operand("input", axes + 2), Operand("weight", axes + 2), Operand("bias", 1)]
    pad = Attribute("out_pad" if transposed else "pad", Kind.INTS, (0, 0) * axes, 2 * axes)
    stride, dilation = (Attribute(name, Kind.INTS, (1,) * axes, axes) for name in ("stride", "dilation"))
    return Definition(
        op,
        [*tensors, scalar("input_zp"), scalar("weight_zp")],
        [signature((x, weight, out, x, weight), out, acc) for x, weight, out, acc in _CONVOLUTION_TYPES]
        + (_MIXED_CONVOLUTIONS if op is not Op.DEPTHWISE_CONV2D else []),
        [pad, stride, *([] if transposed else [dilation]), _LOCAL_BOUND, _ACC_TYPE],
        _transposed_shape if transposed else _convolution_shape,
        [zero_points(3, 4)],
        [_window_level],
    )


def _fft(op: Op, operands: list[str], attributes: list[Attribute]) -> Definition:
    return Definition(
        op,
        [Operand(name, 3) for name in operands],
        uniform(len(operands), [FP32]),
        attributes,
        _fft_shape,
        level_rules=[_fft_level],
        results=2,
        extension="fft",
    )


def _average_types(*shapes: DType) -> list[Signature]:
    return [
        signature([*[INT8] * 3, *shapes], INT8, INT32),
        signature([*[INT16] * 3, *shapes], INT16, INT32, needs="int16"),
        *(signature([*[dtype] * 3, *shapes], dtype, FP16) for dtype in FP8S),
        *(signature([*[dtype] * 3, *shapes], dtype, acc) for dtype, acc in _FLOAT_ACCUMULATORS),
    ]


def _maximum_types(*shapes: DType) -> list[Signature]:
    return uniform(1, [INT8, *FLOATS, *FP8S], *shapes) + uniform(1, [INT16], *shapes, needs="int16")


def _pools(average: Op, maximum: Op, operands: list[Operand], attributes: list[Attribute]) -> list[Definition]:
    """The window is in the operands or in the attributes."""
    shapes = [SHAPE] * len(operands)
    return [
        Definition(
            average,
            [Operand("input", 4), scalar("input_zp"), scalar("output_zp"), *operands],
            _average_types(*shapes),
            [*attributes, _ACC_TYPE],
            _pool_shape,
            [_pad_inside_kernel, zero_points(1, 2)],
            [_window_level],
        ),
        Definition(
            maximum,
            [Operand("input", 4), *operands],
            _maximum_types(*shapes),
            [*attributes, NAN_MODE],
            _pool_shape,
            [_pad_inside_kernel],
            [_window_level],
        ),
    ]


_MATRICES = [Operand("A", _MATRIX_RANKS), Operand("B", _MATRIX_RANKS), scalar("A_zp"), scalar("B_zp")]

DEFINITIONS = [
    _convolution(Op.CONV2D, 2),
    _convolution(Op.CONV3D, 3),
    _convolution(Op.DEPTHWISE_CONV2D, 2),
    _convolution(Op.TRANSPOSE_CONV2D, 2),
    *_pools(Op.AVG_POOL2D, Op.MAX_POOL2D, [], _POOL_WINDOW),
    Definition(
        Op.MATMUL,
        _MATRICES,
        [
            *(signature([dtype] * 4, out) for dtype, out in [(INT8, INT32), (INT16, INT48), (FP16, FP16)]),
            *(signature([dtype] * 4, FP32) for dtype in FLOATS),
            *(signature([dtype] * 4, FP16) for dtype in FP8S),
            *since_1_1(signature((a, b, a, b), out) for a, b in product(FP8S, FP8S) for out in (FP16, FP32)),
        ],
        shape=_matmul_shape,
        rules=[zero_points(2, 3)],
        additions=[_matmul_broadcast],
    ),
    *_pools(Op.AVG_POOL2D_ADAPTIVE, Op.MAX_POOL2D_ADAPTIVE, [parameter(each.name) for each in _POOL_WINDOW], []),
    Definition(Op.MATMUL_T, _MATRICES, list(_transposed_products()), shape=_matmul_t_shape, rules=[zero_points(2, 3)]),
    Definition(
        Op.MATMUL_T_BLOCK_SCALED,
        [Operand(name, 3) for name in ("A_data", "A_scale", "B_data", "B_scale")],
        [with_scales([element, SCALE] * 2, FP32) for element in SCALED_ELEMENTS],
        [BLOCK_SIZE],
        _matmul_t_shape,
        [scales_at(1, 3), _only_b_broadcasts],
    ),
    Definition(
        Op.CONV2D_BLOCK_SCALED,
        [
            *(Operand(name, 4) for name in ("input_data", "input_scale", "weight_data", "weight_scale")),
            Operand("bias", 1),
            *map(parameter, ("pad", "stride", "dilation")),
        ],
        [with_scales([*[each, SCALE] * 2, FP32, *[SHAPE] * 3], FP32) for each in SCALED_ELEMENTS if each.is_float],
        [BLOCK_SIZE],
        _convolution_shape,
        [scales_at(1, 3)],
        [_window_level],
    ),
    _fft(Op.FFT2D, ["input_real", "input_imag"], [Attribute("inverse", Kind.BOOL, False), _LOCAL_BOUND]),
    _fft(Op.RFFT2D, ["input_real"], [_LOCAL_BOUND]),
]
