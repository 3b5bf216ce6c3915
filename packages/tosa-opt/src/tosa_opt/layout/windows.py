"""Convolutions and pools on the transposed image.

A device that computes columns in pairs wastes much on a narrow image of odd width. Spectrograms often are such.
"""

from math import prod

from evt_layout import Layout, Option
from tosa_opt.layout.builder import LayoutBuilder
from tosa_opt.layout.costs import round_up
from tosa_opt.layout.operators import VIEWS, Shape, is_pixelwise
from tosa_spec import Device, Op, Operator, Value

_KERNEL_ORDERS: dict[Op, Shape | None] = {
    Op.CONV2D: (0, 2, 1, 3),
    Op.DEPTHWISE_CONV2D: (1, 0, 2, 3),
    Op.MAX_POOL2D: None,
}
_TURNED = (0, 2, 1, 3)
_LARGEST = 1 << 15  # a larger image keeps its rows, along which it can be cascaded
_LEAST_GAIN = 0.1


def can_turn(operator: Operator) -> bool:
    if operator.op not in _KERNEL_ORDERS or any(value.data is None for value in operator.inputs[1:]):
        return False
    is_small = max(prod(operator.inputs[0].shape), prod(operator.outputs[0].shape)) <= _LARGEST
    # One column of a slice is a part of a concatenation, which it can be written into only as it is.
    is_part = operator.outputs[0].shape[2] == 1 and _is_sliced(operator.inputs[0])
    return is_small and not is_part and not is_pixelwise(operator)


def gains_by_turning(operator: Operator) -> bool:
    if not can_turn(operator):
        return False
    _, height, width, _ = operator.outputs[0].shape
    return _pixels(width, height) < (1 - _LEAST_GAIN) * _pixels(height, width)


def window_options(device: Device, window: Operator) -> list[Option]:
    """The layouts in which the operator can run. The first is the one that it is written in."""
    x, result = window.inputs[0].shape, window.outputs[0].shape
    batch, height, width, channels = result
    # Twice the least that a result costs, since the 1x1 convolution after it takes the same shape.
    per_pixel, constants = 2 * batch * channels * device.prices.copy, (Layout(),) * (len(window.inputs) - 1)
    turned = Layout.of(x, _TURNED), *constants, Layout.of(result, _TURNED)
    return [
        Option((Layout(), *constants, Layout()), per_pixel * _pixels(height, width)),
        Option(turned, per_pixel * _pixels(width, height) + device.prices.command),
    ]


def turned(shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in _TURNED)


def emit_turned(builder: LayoutBuilder, window: Operator, image: Value) -> list[Value]:
    constants, order, pad = window.inputs[1:], _KERNEL_ORDERS[window.op], window.integers("pad")
    if order is not None and (weights := constants[0].data) is not None:
        constants[0] = builder.graph.const(weights.transpose(order), constants[0].dtype)
    changes = {"pad": pad[2:] + pad[:2]}
    for name in window.attrs.keys() & {"kernel", "stride", "dilation"}:
        changes[name] = window.integers(name)[::-1]
    return builder.copy(window, [image, *constants], [turned(window.outputs[0].shape)], changes)


def _is_sliced(value: Value) -> bool:
    while value.producer is not None and value.producer.op in VIEWS:
        value = value.producer.inputs[0]
    return value.producer is not None and value.producer.op is Op.SLICE


def _pixels(height: int, width: int) -> int:
    return height * round_up(width, 2)
