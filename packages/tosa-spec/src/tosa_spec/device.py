"""What a processor has of TOSA, and what things cost on it. A compiler asks for a feature, never for a name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from . import u55
from .ir import Operator
from .specification import TosaSpecification
from .verifier import verify_operator

_LEVEL_8K = 8192


@dataclass(frozen=True, kw_only=True)
class Prices:
    """Cycles for each element, unless noted. They only rank choices. By default, all work costs the same."""

    macs_per_cycle: int = 1
    elementwise: float = 1
    copy: float = 1
    pool_tap: float = 1
    """For each tap of a maximum pool."""
    weight_byte: float = 0
    """For each byte of a layer's weights, which it reads while it computes."""
    channel_scale: float = 0
    """Likewise, for the scale and the bias of each output channel."""
    sum_last_axis: float = 1
    sum_other_axis: float = 1
    transposed_byte: float = 1
    """For each byte of a transpose that is written in its fastest way."""
    weight_copy: float = 1
    """For each weight that is made at run time."""
    taps_per_transpose: float = math.inf
    """The kernel taps of one output that folding a vertical stride must save, to pay for its transpose."""
    slow_depths: range = range(0)
    """The input channels for which a 1x1 convolution takes longer than for twice as many."""
    command: int = 0
    """For starting one more operation."""
    window_start: int = 0
    """For the first and the last block of a convolution or a pool, during which the device waits."""
    call: int = 0
    """For each call of a whole graph, in the CPU that starts it and waits for it."""
    butterfly: float = 0
    """For each sample of a `RealFft`, and each halving of its size."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Device:
    """A processor that runs graphs of `spec`. By default it has all of TOSA's level 8K, and prefers nothing."""

    spec: TosaSpecification

    has_bool: bool = True
    """Bool tensors, and with them comparisons, logic and SELECT."""
    has_gather: bool = True
    has_bilinear_resize: bool = True
    has_int16_matmul: bool = True
    has_reduce_min: bool = True
    has_native_matmul: bool = True
    """Whether the MAC array takes two run-time operands. Otherwise each column is a multiplication and a sum."""
    has_runtime_weights: bool = False
    """Whether it can instead write one operand of a large product as weights, for the MAC array to read."""
    has_native_transpose: bool = True
    """Whether an operation can write its result transposed. Otherwise a transpose is a run of strided copies."""
    has_native_argmax: bool = True
    """Otherwise ARGMAX takes only the last axis of one int8 image."""
    has_native_depth_multiplier: bool = True
    """Whether a depthwise convolution with several outputs for each channel runs at full speed."""
    has_free_slices: bool = False
    """Whether an operation reads a slice, and writes its part of a concatenation, without a copy."""
    has_library: bool = False
    """Whether it runs every `LibraryOp`, as a CPU can."""

    max_stride: int = _LEVEL_8K
    max_dilation: int = _LEVEL_8K
    max_padding: int = _LEVEL_8K
    max_kernel_side: int = _LEVEL_8K
    """A window beyond one of these four takes several operations, or more work."""
    resize_factors: Sequence[int] = range(2, 129)
    mac_depth: int = 1
    """The input channels that the MAC array reads at once."""
    brick_depth: int = 1
    """The channels that lie together in the device's own tensor format."""

    prices: Prices = Prices()

    @staticmethod
    def for_spec(spec: TosaSpecification) -> "Device":
        """The neutral device, which has exactly what the specification allows."""
        if not spec.is_U55_subset:
            return Device(spec=spec)
        return Device(
            spec=spec,
            has_bool=False,
            has_gather=False,
            has_bilinear_resize=False,
            has_int16_matmul=False,
            has_reduce_min=False,
            has_native_argmax=False,
            max_stride=u55.MAX_STRIDE,
            resize_factors=u55.RESIZE_FACTORS,
        )

    def refusal(self, operator: Operator) -> str | None:
        """Why the device cannot run the operator, or None if it can. A subclass may have more or less than `spec`."""
        return next((violation.rule for violation in verify_operator(operator, self.spec)), None)
