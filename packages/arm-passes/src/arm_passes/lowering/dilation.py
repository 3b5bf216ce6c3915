"""Wide dilations, for which an NPU's kernel would be filled with zeros.

The pixels that one window reads are `dilation` apart. Sorted by their remainder, they lie side by side, and a kernel
without gaps gives the same sums.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.kernel import Pair, Window, pair
from arm_passes.quantize.weights import Filter
from tosa_spec import Value

Convolve: TypeAlias = Callable[[Value, Window], Value]

_LEAST_CHANNELS = 32  # Vela estimates a narrower or depthwise layer at about the time of this one
_COPIES = 6  # each pixel is padded, sorted, put back and cut out


def is_worth_sorting(emit: TosaBuilder, image: Value, window: Window, outputs: Pair, kernel: Filter) -> bool:
    """Whether the products with zeros cost more than moving the pixels, and computing the seams between phases."""
    if window.stride != (1, 1) or max(window.dilation) <= emit.device.max_dilation:
        return False
    sides = zip(window.size, window.dilation, strict=True)
    filled = math.prod((size - 1) * step + 1 for size, step in sides)
    prices, padded = emit.device.prices, math.prod(_padded(window, outputs))
    weights_per_tap = max(len(kernel.weights), _LEAST_CHANNELS) * max(kernel.weights.shape[3], _LEAST_CHANNELS)
    moving = _COPIES * prices.copy * prices.macs_per_cycle * image.shape[3]
    return padded * (math.prod(window.size) * weights_per_tap + moving) < math.prod(outputs) * filled * weights_per_tap


def by_phases(emit: TosaBuilder, image: Value, window: Window, outputs: Pair, fill: int, convolve: Convolve) -> Value:
    """The convolution of an NHWC image at stride one. The results at the seams between phases are cut away."""
    (height, width), (down, across), batch = _padded(window, outputs), _steps(window), image.shape[0]
    befores = [before for before, _ in window.padding]
    margins = {1 + i: (befores[i], size - befores[i] - image.shape[1 + i]) for i, size in enumerate((height, width))}
    if height == 1:  # each phase is a column, which takes no transpose
        (top, bottom), rests = zip(*(divmod(margin, across) for margin in margins[2]), strict=True)
        x = emit.reshape(emit.pad(image, {2: pair(rests)}, fill), (batch, -1, across, image.shape[3]))
        turned = convolve(x, Window(window.size[::-1], padding=((top, bottom), (0, 0))))
        return emit.slice(emit.reshape(turned, (batch, 1, -1, turned.shape[3])), 2, 0, outputs[1])
    x = _sorted(emit, emit.pad(image, margins, fill), across)
    dense = replace(window, padding=((0, 0), (0, window.size[1] - 1)), dilation=(1, 1))
    y = convolve(emit.reshape(x, (batch, height // down, down * width, -1)), dense)
    y = _sorted(emit, emit.reshape(y, (batch, -1, width, y.shape[3])), width // across)
    return emit.slice(emit.slice(y, 1, 0, outputs[0]), 2, 0, outputs[1])


def _steps(window: Window) -> Pair:
    return pair([step if size > 1 else 1 for size, step in zip(window.size, window.dilation, strict=True)])


def _padded(window: Window, outputs: Pair) -> Pair:
    """The extents that the windows cover, rounded up to whole steps."""
    sides = zip(outputs, window.size, _steps(window), strict=True)
    return pair([(math.ceil(count / step) + size - 1) * step for count, size, step in sides])


def _sorted(emit: TosaBuilder, image: Value, step: int) -> Value:
    """The columns by their remainder."""
    if step in (1, image.shape[2]):
        return image
    phases = emit.reshape(image, (-1, image.shape[2] // step, step, image.shape[3]))
    return emit.reshape(emit.transpose(phases, (0, 2, 1, 3)), image.shape)
