"""Convolutions, pools, matrix products and Fourier transforms."""

from collections.abc import Iterator, Sequence

from ..dtypes import DType, Shape
from ..enums import Op
from ..errors import TosaError
from .attributes import NAN_MODE, Attribute, Kind
from .definition import Definition, Operand, scalar, zero_points
from .signatures import BF16, FLOATS, FP8S, FP16, FP32, INT4, INT8, INT16, INT32, INT48, signature, uniform
from .uses import Use

MAX_KERNEL = MAX_STRIDE = 8192


def kernel_of(operator: Use) -> Shape:
    """The spatial extents of a pool's window or a convolution's weights."""
    if "kernel" in operator.attrs:
        return operator.integers("kernel")
    weight = operator.inputs[1].shape
    return weight[:2] if operator.op is Op.DEPTHWISE_CONV2D else weight[1:-1]


def dilation_of(operator: Use) -> Shape:
    return operator.integers("dilation") if "dilation" in operator.attrs else (1, 1)


def _at_least(least: int, **attributes: Sequence[int]) -> None:
    for name, numbers in attributes.items():
        if min(numbers) < least:
            raise TosaError(f"{name} {list(numbers)} must be at least {least}")


def _slide(operator: Use, channels: int) -> Shape:
    batch, *sizes, _ = operator.inputs[0].shape
    kernel, dilation = kernel_of(operator), dilation_of(operator)
    stride, pad = operator.integers("stride"), operator.integers("pad")
    _at_least(1, kernel=kernel, stride=stride, dilation=dilation)
    _at_least(0, pad=pad)
    result = [batch]
    for axis, size in enumerate(sizes):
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
    image, weight, bias = (value.shape for value in operator.inputs[:3])
    depthwise = operator.op is Op.DEPTHWISE_CONV2D
    taken, made = (weight[2], weight[2] * weight[3]) if depthwise else (weight[-1], weight[0])
    if taken != image[-1]:
        raise TosaError(f"the weights take {taken} channels, but the input has {image[-1]}")
    if bias[0] not in (1, made):
        raise TosaError(f"the bias must have 1 or {made} elements, not {bias[0]}")
    return made


def _convolution_shape(operator: Use) -> Shape:
    return _slide(operator, _output_channels(operator))


def _transposed_shape(operator: Use) -> Shape:
    batch, *sizes, _ = operator.inputs[0].shape
    kernel, stride, pad = kernel_of(operator), operator.integers("stride"), operator.integers("out_pad")
    _at_least(1, stride=stride)
    if any(amount <= -kernel[side // 2] for side, amount in enumerate(pad)):
        raise TosaError(f"out_pad {list(pad)} must remove less than the kernel {list(kernel)}")
    grown = [(size - 1) * stride[i] + pad[2 * i] + pad[2 * i + 1] + kernel[i] for i, size in enumerate(sizes)]
    return (batch, *grown, _output_channels(operator))


def _pad_inside_kernel(operator: Use) -> Iterator[str]:
    kernel, pad = kernel_of(operator), operator.integers("pad")
    if any(amount >= kernel[side // 2] for side, amount in enumerate(pad)):
        yield f"pad {list(pad)} must be smaller than the kernel {list(kernel)}"


def _window_level(operator: Use) -> Iterator[str]:
    spans = [size * step for size, step in zip(kernel_of(operator), dilation_of(operator), strict=True)]
    pad = operator.integers("out_pad" if operator.op is Op.TRANSPOSE_CONV2D else "pad")
    limits = (
        ("kernel", spans, MAX_KERNEL),
        ("pad", pad, MAX_KERNEL),
        ("stride", operator.integers("stride"), MAX_STRIDE),
    )
    for name, numbers, limit in limits:
        if max(numbers) > limit:
            yield f"{name} {list(numbers)} exceeds {limit}"


def _matmul_shape(operator: Use) -> Shape:
    left, right = operator.inputs[0].shape, operator.inputs[1].shape
    if left[0] != right[0] or left[2] != right[1]:
        raise TosaError(f"operands must be [N,H,C] and [N,C,W], not {list(left)} and {list(right)}")
    return (left[0], left[1], right[2])


def _fft_shape(operator: Use) -> Shape:
    batch, height, width = shape = operator.inputs[0].shape
    if height.bit_count() != 1 or width.bit_count() != 1:
        raise TosaError(f"height {height} and width {width} must be powers of two")
    if operator.inputs[-1].shape != shape:
        raise TosaError("the real and imaginary inputs must have one shape")
    return shape if operator.op is Op.FFT2D else (batch, height, width // 2 + 1)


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


def _convolution(op: Op, axes: int) -> Definition:
    transposed = op is Op.TRANSPOSE_CONV2D
    tensors = [Operand("input", axes + 2), Operand("weight", axes + 2), Operand("bias", 1)]
    pad = Attribute("out_pad" if transposed else "pad", Kind.INTS, (0, 0) * axes, 2 * axes)
    stride, dilation = (Attribute(name, Kind.INTS, (1,) * axes, axes) for name in ("stride", "dilation"))
    return Definition(
        op,
        [*tensors, scalar("input_zp"), scalar("weight_zp")],
        [signature((x, weight, out, x, weight), out, acc) for x, weight, out, acc in _CONVOLUTION_TYPES],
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


DEFINITIONS = [
    _convolution(Op.CONV2D, 2),
    _convolution(Op.CONV3D, 3),
    _convolution(Op.DEPTHWISE_CONV2D, 2),
    _convolution(Op.TRANSPOSE_CONV2D, 2),
    Definition(
        Op.AVG_POOL2D,
        [Operand("input", 4), scalar("input_zp"), scalar("output_zp")],
        [
            signature([INT8] * 3, INT8, INT32),
            signature([INT16] * 3, INT16, INT32, needs="int16"),
            *(signature([dtype] * 3, dtype, FP16) for dtype in FP8S),
            *(signature([dtype] * 3, dtype, acc) for dtype, acc in _FLOAT_ACCUMULATORS),
        ],
        [*_POOL_WINDOW, _ACC_TYPE],
        _pool_shape,
        [_pad_inside_kernel, zero_points(1, 2)],
        [_window_level],
    ),
    Definition(
        Op.MAX_POOL2D,
        [Operand("input", 4)],
        uniform(1, [INT8, *FLOATS, *FP8S]) + uniform(1, [INT16], needs="int16"),
        [*_POOL_WINDOW, NAN_MODE],
        _pool_shape,
        [_pad_inside_kernel],
        [_window_level],
    ),
    Definition(
        Op.MATMUL,
        [Operand("A", 3), Operand("B", 3), scalar("A_zp"), scalar("B_zp")],
        [
            *(signature([dtype] * 4, out) for dtype, out in [(INT8, INT32), (INT16, INT48), (FP16, FP16)]),
            *(signature([dtype] * 4, FP32) for dtype in FLOATS),
            *(signature([dtype] * 4, FP16) for dtype in FP8S),
        ],
        shape=_matmul_shape,
        rules=[zero_points(2, 3)],
    ),
    _fft(Op.FFT2D, ["input_real", "input_imag"], [Attribute("inverse", Kind.BOOL, False), _LOCAL_BOUND]),
    _fft(Op.RFFT2D, ["input_real"], [_LOCAL_BOUND]),
]
