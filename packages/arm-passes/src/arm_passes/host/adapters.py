"""Adapts calls to what the portable kernels take, and get right.

An adapter is given a builder, the node and its arguments. It returns None where the node needs no change.
"""

import math
from collections.abc import Sequence

import torch
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.errors import ArmPassError
from arm_passes.ir.distances import squared_distances
from arm_passes.ir.nodes import Operator, aten, constant_of, dtype_of, rank_of, shape_of, target_of
from arm_passes.ir.operators import Clamp
from arm_passes.ir.rankings import first_sorted
from arm_passes.ir.registry import Registry
from arm_passes.ir.spectra import real_spectra
from arm_passes.ir.symbols import is_dynamic, largest, scaled

ADAPTERS = Registry[Node | None]()
adapter = ADAPTERS.register

# The kernels add in one running float32 total, whose error grows with the count: 0.3% at 400,000 terms.
_LONGEST_SUM = 8192
_TERMS_PER_PART = 512


def _again(build: CoreBuilder, node: Node, *args: Argument, **kwargs: Argument) -> Node:
    """The node's own operator, on other arguments."""
    return build.keep(target_of(node), *args, **kwargs)


def _first(build: CoreBuilder, op: Operator, *args: Argument) -> Node:
    return build.results_of(build.keep(op, *args))[0]


@adapter(aten.linear.default)
def _linear(build: CoreBuilder, node: Node, x: Node, weight: Node, bias: Node | None) -> Node:
    *batch, depth = shape_of(x)
    operands = build.reshape(x, [math.prod(batch), depth]), build.keep(aten.permute.default, weight, [1, 0])
    product = (
        build.keep(aten.mm.default, *operands) if bias is None else build.keep(aten.addmm.default, bias, *operands)
    )
    return build.reshape(product, shape_of(node))


@adapter(squared_distances)
def _squared_distances(build: CoreBuilder, node: Node, x: Node, y: Node) -> Node:
    distances = build.keep(aten._cdist_forward.default, x, y, 2.0, None)
    return build.keep(aten.mul.Tensor, distances, distances)


@adapter(real_spectra)
def _real_spectra(build: CoreBuilder, node: Node, *args: Argument) -> Node:
    return build.trace(real_spectra, *args)


@adapter(first_sorted)
def _sort(build: CoreBuilder, node: Node, *args: Argument) -> Node:
    return build.trace(_sort_by_top_k, *args)


def _sort_by_top_k(x: torch.Tensor, count: int, axis: int, descending: bool) -> list[torch.Tensor]:
    """The kernel takes equal values in any order, so each run of them is sorted again, by position."""
    values, positions = x.topk(count, axis, descending)
    previous = torch.cat([values.narrow(axis, 0, 1), values.narrow(axis, 0, count - 1)], axis)
    starts = (values != previous) & ((values == values) | (previous == previous))
    offsets = starts.long().cumsum(axis) * count
    return [values, (offsets + positions).topk(count, axis, largest=False).values - offsets]


@adapter(aten.bmm.default)
def _bmm(build: CoreBuilder, node: Node, x: Node, _: Node) -> Node | None:
    """With nothing to add up, the kernel leaves its output unwritten."""
    return None if shape_of(x)[2] else build.full(shape_of(node), 0, dtype_of(node))


@adapter(aten.max_pool2d.default)
def _max_pool(build: CoreBuilder, node: Node, *args: Argument) -> Node:
    return _first(build, aten.max_pool2d_with_indices.default, *args)


@adapter(aten.layer_norm.default)
def _layer_norm(build: CoreBuilder, node: Node, *args: Argument) -> Node:
    return _first(build, aten.native_layer_norm.default, *args[:5])


@adapter(aten.upsample_nearest2d.default)
def _upsample_nearest(build: CoreBuilder, node: Node, x: Node, size: list[int], *scales: float | None) -> Node:
    if not any(scales) or (not is_dynamic(x, size) and _scale_factors(x, size, scales) is None):
        return build.keep(aten.upsample_nearest2d.vec, x, size, None)
    if is_dynamic(shape_of(x)[2:]):
        return _nearest_at_any_size(build, x, size, scales)
    # With a scale that the sizes do not imply, the kernel picks other pixels than torch. So ask torch which.
    height, width = shape_of(x)[2:]
    positions = torch.arange(height * width, dtype=torch.float64).reshape(1, 1, height, width)
    picked = aten.upsample_nearest2d.default(positions, size, *scales)[0, 0].long()
    rows = build.keep(aten.index_select.default, x, 2, build.constant(picked[:, 0] // width))
    return build.keep(aten.index_select.default, rows, 3, build.constant(picked[0] % width))


def _nearest_at_any_size(build: CoreBuilder, x: Node, size: list[int], scales: Sequence[float | None]) -> Node:
    """Torch multiplies each position by the scale's reciprocal in float32, and rounds down."""
    for axis, (new, scale) in enumerate(zip(size, scales, strict=True), 2):
        if scale is not None:
            positions = build(aten.mul.Tensor, build(aten.arange.default, new, dtype=torch.float32), 1 / scale)
            last = build.scalar(shape_of(x)[axis] - 1, torch.int64)
            picked = build(aten.minimum.default, build.cast(positions, torch.int64), last)
            x = build.keep(aten.index_select.default, x, axis, picked)
    return x if list(shape_of(x)[2:]) == list(size) else build.keep(aten.upsample_nearest2d.vec, x, size, None)


@adapter(aten.upsample_bilinear2d.default)
def _upsample_bilinear(
    build: CoreBuilder, node: Node, x: Node, size: list[int], align_corners: bool, *scales: float | None
) -> Node:
    factors = None if align_corners or not any(scales) else _scale_factors(x, size, scales)
    if factors is None:
        return build.keep(aten.upsample_bilinear2d.vec, x, size, align_corners, None)
    if [scaled(extent, factor) for extent, factor in zip(shape_of(x)[2:], factors, strict=True)] != list(size):
        raise ArmPassError(f"ExecuTorch cannot resize to {list(size)} with the scales {factors}: give one or the other")
    return build.keep(aten.upsample_bilinear2d.vec, x, None, align_corners, factors)


def _scale_factors(x: Node, size: list[int], scales: Sequence[float | None]) -> list[float] | None:
    """The scale of each axis, or None if they are those that the sizes imply."""
    if is_dynamic(x, size):
        return [scale or float(new / old) for scale, old, new in zip(scales, shape_of(x)[2:], size, strict=True)]
    implied = [new / old for old, new in zip(shape_of(x)[2:], size, strict=True)]
    # The kernel rounds extent * scale down, which a quotient that was itself rounded down would not survive.
    factors = [scale or math.nextafter(ratio, math.inf) for scale, ratio in zip(scales, implied, strict=False)]
    return None if all(map(math.isclose, factors, implied)) else factors


@adapter(aten.sum.dim_IntList, aten.mean.dim)
def _long_sum(build: CoreBuilder, node: Node, x: Node, dims: list[int], *_: object, **_options: object) -> Node | None:
    shape, dtype = shape_of(x), dtype_of(node)
    if not shape:
        return build.cast(x, dtype)
    count = math.prod(shape[dim] for dim in dims)
    if largest(count) <= _LONGEST_SUM or not dtype.is_floating_point:
        return None
    kept = [dim for dim in range(len(shape)) if dim not in dims]
    rows = build.reshape(build.permute(build.cast(x, dtype), [*kept, *dims]), [-1, count])
    terms = 1 if is_dynamic(count) else math.gcd(count, _TERMS_PER_PART)
    if terms < 16:
        terms = _TERMS_PER_PART
        rows = build.keep(aten.constant_pad_nd.default, rows, [0, -count % terms], 0.0)
    parts = build.keep(aten.sum.dim_IntList, build.reshape(rows, [shape_of(rows)[0], -1, terms]), [2], True)
    total = build.keep(aten.sum.dim_IntList, parts, [1], True)
    if node.target is aten.mean.dim:
        total = build.keep(aten.div.Tensor, total, build.scalar(count, dtype))
    return build.reshape(total, shape_of(node))


@adapter(aten.cumsum.default)
def _cumsum(build: CoreBuilder, node: Node, x: Node, *_: object, **_options: object) -> Node | None:
    return None if rank_of(x) else build.cast(x, dtype_of(node))


@adapter(aten.all.dims)
def _all(build: CoreBuilder, node: Node, x: Node, *args: Argument) -> Node:
    any_false = build.keep(aten.any.dims, build.keep(aten.logical_not.default, x), *args)
    return build.cast(build.keep(aten.logical_not.default, any_false), dtype_of(node))


@adapter(aten.index_copy.default)
def _index_copy(build: CoreBuilder, node: Node, x: Node, dim: int, index: Node, source: Node) -> Node:
    return build.keep(aten.index_put.default, x, [*[None] * dim, build.reshape(index, [-1])], source, False)


@adapter(aten.gather.default, aten.scatter.src, aten.scatter.value, aten.scatter_add.default)
def _long_index(
    build: CoreBuilder, node: Node, x: Node, dim: int, index: Node, *rest: Argument, **options: Argument
) -> Node:
    return _again(build, node, x, dim, build.cast(index, torch.int64), *rest, **options)


@adapter(aten.fake_quantize_per_tensor_affine.default)
def _fake_quantize(
    build: CoreBuilder, node: Node, x: Node, scale: float, zero_point: int, qmin: int, qmax: int
) -> Node:
    """In plain arithmetic, so that a program for the CPU alone needs no library of quantized kernels."""
    step = torch.tensor(scale, dtype=torch.float32)
    scaled = build.keep(aten.mul.Tensor, x, build.constant(step.reciprocal()))
    steps = build.keep(aten.clamp.default, build.keep(aten.round.default, scaled), qmin - zero_point, qmax - zero_point)
    return build.keep(aten.mul.Tensor, steps, build.constant(step))


@adapter(aten.rand_like.default, aten.randn_like.default)
def _random_like(build: CoreBuilder, node: Node, *_: object, **_options: object) -> Node:
    draw = aten.rand.default if node.target is aten.rand_like.default else aten.randn.default
    return build.keep(draw, shape_of(node), dtype=dtype_of(node), device=torch.device("cpu"))


@adapter(aten._fft_r2c.default)
def _real_fft(build: CoreBuilder, node: Node, x: Node, dims: list[int], normalization: int, onesided: bool) -> None:
    if not onesided:
        raise ArmPassError("ExecuTorch computes only one side of a real signal's spectrum: use rfft or onesided=True")


@adapter(aten.clamp.default)
def _clamp(build: CoreBuilder, node: Node, x: Node, *bounds: float | None) -> Node | None:
    """The kernel refuses an integer bound that its type cannot hold."""
    if not _is_integer(node):
        return None
    limits = torch.iinfo(dtype_of(node))
    return _again(build, node, x, *(None if at is None else min(max(at, limits.min), limits.max) for at in bounds))


@adapter(aten.remainder.Tensor, aten.fmod.Tensor)
def _remainder(build: CoreBuilder, node: Node, x: Node, divisor: Node) -> Node | None:
    """On integers, one kernel takes the wrong operand's sign and the other computes in float64."""
    if not _is_integer(node):
        return None
    mode = "floor" if node.target is aten.remainder.Tensor else "trunc"
    quotient = build.keep(aten.div.Tensor_mode, x, divisor, rounding_mode=mode)
    return build.keep(aten.sub.Tensor, x, build.keep(aten.mul.Tensor, quotient, divisor))


@adapter(aten.div.Tensor_mode)
def _truncating_division(
    build: CoreBuilder, node: Node, x: Node, divisor: Node, rounding_mode: str | None
) -> Node | None:
    """The kernel truncates in float64, which does not hold every int64. It floors exactly."""
    if rounding_mode != "trunc" or dtype_of(node) != torch.int64:
        return None
    sizes, signs = ([build.keep(op, x), build.keep(op, divisor)] for op in (aten.abs.default, aten.sign.default))
    quotient = build.keep(aten.div.Tensor_mode, *sizes, rounding_mode="floor")
    return build.keep(aten.mul.Tensor, quotient, build.keep(aten.mul.Tensor, *signs))


@adapter(aten.bitwise_left_shift.Tensor, aten.bitwise_right_shift.Tensor)
def _shift(build: CoreBuilder, node: Node, x: Node, amount: Node) -> Node | None:
    """In torch, a negative or overlong shift moves every bit out. In the kernel it is undefined."""
    dtype, data = dtype_of(node), constant_of(amount)
    last = torch.iinfo(dtype).bits - 1
    is_clamped = (clamp := Clamp.match(amount)) is not None and clamp.bounds == (0, last)
    if is_clamped or (data is not None and torch.equal(data, data.clamp(0, last))):
        return None
    held = build.keep(aten.clamp.default, amount, 0, last)
    emptied = build.scalar(0, dtype)
    if node.target is aten.bitwise_right_shift.Tensor and dtype.is_signed:
        emptied = _again(build, node, x, build.scalar(last, dtype))
    return build.keep(aten.where.self, build.keep(aten.eq.Tensor, held, amount), _again(build, node, x, held), emptied)


def _is_integer(node: Node) -> bool:
    return not dtype_of(node).is_floating_point and dtype_of(node) != torch.bool
