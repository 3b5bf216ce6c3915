"""What one operation takes on a device, by its prices. The figures only rank the ways to write a layer."""

import math
from typing import NamedTuple

from tosa_spec import Device

MOST_PARTS = 64
"""A form is made of at most so many slices along one axis, which bounds its commands and the time to compile it."""

_TAPS_AT_ONCE = 4
_POOLED_AT_ONCE = 8
_WEIGHTS_AT_ONCE = 8  # so many are decoded in a cycle, which a layer with few pixels waits for
_COMMANDS_OF_A_PART = 3


class LayerShape(NamedTuple):
    """The sizes of a convolution's weights. Each output reads `depth` channels, and a depthwise one reads one."""

    outputs: int
    taps: int
    depth: int


def layer_cycles(device: Device, rows: int, columns: int, layer: LayerShape) -> float:
    """A convolution with a result of that height and width. It waits for its products, its results or its weights."""
    prices, depth = device.prices, _round_up(layer.depth, device.mac_depth)
    # A shallow layer takes several taps at once, and a deep one several groups of channels.
    products = min(_round_up(layer.taps, _TAPS_AT_ONCE) * depth, layer.taps * _round_up(depth, 4 * device.mac_depth))
    pixels = max(rows * _round_up(columns, 2), prices.macs_per_cycle / _WEIGHTS_AT_ONCE)
    slots = pixels * _round_up(layer.outputs, device.mac_depth)
    writing = rows * columns * layer.outputs * prices.copy
    constants = layer.outputs * (layer.taps * layer.depth * prices.weight_byte + prices.channel_scale)
    return max(slots * products / prices.macs_per_cycle, writing, constants) + prices.window_start


def pool_cycles(device: Device, pixels: int, channels: int, height: int, width: int) -> float:
    """A maximum pool with a window of that height and width."""
    taps = sum(max(down * across, _TAPS_AT_ONCE) for down in _pieces(height) for across in _pieces(width))
    return pixels * _round_up(channels, device.mac_depth) * taps * device.prices.pool_tap + device.prices.window_start


def copy_cycles(device: Device, elements: float, parts: int = 1) -> float:
    """Copies, or maxima of two operands, that write so many elements in all."""
    return elements * device.prices.copy + parts * _COMMANDS_OF_A_PART * device.prices.command


def short_stride(device: Device, stride: int) -> int:
    """The longest stride of the device that divides this one."""
    return next(step for step in range(min(stride, device.max_stride), 0, -1) if stride % step == 0)


def _pieces(size: int) -> list[int]:
    return [min(size - start, _POOLED_AT_ONCE) for start in range(0, size, _POOLED_AT_ONCE)]


def _round_up(extent: int, unit: int) -> int:
    return math.ceil(extent / unit) * unit
