"""Operators in the forms that the portable kernels take. A form returns None where the node needs no change."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.program import Operator, add_call, add_constant, constant_of, value_of

aten = torch.ops.aten


class Site:
    """Makes the nodes that replace `node`, at the graph's insertion point."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def call(self, target: Operator, *args: Argument, **kwargs: Argument) -> Node:
        return add_call(self.node.graph, target, *args, like=self.node, **kwargs)

    def again(self, *args: Argument, **kwargs: Argument) -> Node:
        """The node's own operator, on other arguments."""
        assert callable(self.node.target)
        return self.call(self.node.target, *args, **kwargs)

    def constant(self, tensor: torch.Tensor) -> Node:
        return add_constant(self.node.graph, tensor)

    def scalar(self, value: float, like: Node) -> Node:
        return self.constant(torch.tensor(value, dtype=value_of(like).dtype))

    def cast(self, x: Node, dtype: torch.dtype) -> Node:
        return x if value_of(x).dtype == dtype else self.call(aten._to_copy.default, x, dtype=dtype)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return x if list(value_of(x).shape) == list(shape) else self.call(aten.reshape.default, x, list(shape))

    def first(self, target: Operator, *args: Argument) -> Node:
        return self.call(operator.getitem, self.call(target, *args), 0)


Form = TypeVar("Form", bound=Callable[..., Node | None])
FORMS: dict[object, Callable[..., Node | None]] = {}


def _form(*targets: Operator) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        FORMS.update(dict.fromkeys(targets, form))
        return form

    return register


@_form(aten.linear.default)
def _linear(site: Site, x: Node, weight: Node, bias: Node | None = None) -> Node | None:
    data = constant_of(weight)
    if data is None or data.dim() != 2:
        return None
    *batch, depth = value_of(x).shape
    operands = site.reshape(x, [math.prod(batch), depth]), site.constant(data.t())
    product = site.call(aten.mm.default, *operands) if bias is None else site.call(aten.addmm.default, bias, *operands)
    return site.reshape(product, value_of(site.node).shape)


@_form(aten.max_pool2d.default)
def _max_pool(site: Site, *args: Argument) -> Node:
    return site.first(aten.max_pool2d_with_indices.default, *args)


@_form(aten.layer_norm.default)
def _layer_norm(site: Site, *args: Argument) -> Node:
    return site.first(aten.native_layer_norm.default, *args[:5])


@_form(aten.upsample_nearest2d.default)
def _upsample_nearest(site: Site, x: Node, size: list[int], *scales: float | None) -> Node:
    return site.call(aten.upsample_nearest2d.vec, x, *_size_or_scales(x, size, scales))


@_form(aten.upsample_bilinear2d.default)
def _upsample_bilinear(site: Site, x: Node, size: list[int], align_corners: bool, *scales: float | None) -> Node:
    sizes, factors = _size_or_scales(x, size, () if align_corners else scales)
    return site.call(aten.upsample_bilinear2d.vec, x, sizes, align_corners, factors)


def _size_or_scales(x: Node, size: list[int], scales: Sequence[float | None]) -> tuple[Argument, Argument]:
    if not any(scales):
        return size, None
    return None, [scale or new / old for scale, old, new in zip(scales, value_of(x).shape[2:], size, strict=True)]


@_form(aten.all.dims)
def _all(site: Site, x: Node, *args: Argument) -> Node:
    any_false = site.call(aten.any.dims, site.call(aten.logical_not.default, x), *args)
    return site.cast(site.call(aten.logical_not.default, any_false), value_of(site.node).dtype)


@_form(aten.index_copy.default)
def _index_copy(site: Site, x: Node, dim: int, index: Node, source: Node) -> Node:
    return site.call(aten.index_put.default, x, [*[None] * dim, index], source)


@_form(aten.fake_quantize_per_tensor_affine.default)
def _fake_quantize(site: Site, x: Node, scale: float, zero_point: int, qmin: int, qmax: int) -> Node:
    reciprocal = site.constant(torch.tensor(scale).reciprocal().to(value_of(x).dtype))
    steps = site.call(aten.round.default, site.call(aten.mul.Tensor, x, reciprocal))
    clamped = site.call(aten.clamp.default, steps, qmin - zero_point, qmax - zero_point)
    return site.call(aten.mul.Tensor, clamped, site.scalar(scale, x))


@_form(aten.remainder.Tensor)
def _remainder(site: Site, x: Node, divisor: Node) -> Node | None:
    """On integers the kernel takes the dividend's sign, as C does. Torch takes the divisor's."""
    if value_of(site.node).is_floating_point():
        return None
    quotient = site.call(aten.div.Tensor_mode, x, divisor, rounding_mode="floor")
    return site.call(aten.sub.Tensor, x, site.call(aten.mul.Tensor, quotient, divisor))


@_form(aten.clamp.default)
def _clamp(site: Site, x: Node, *bounds: float | None) -> Node | None:
    """The kernel refuses an integer bound that its type cannot hold."""
    dtype = value_of(site.node).dtype
    if dtype.is_floating_point or dtype == torch.bool:
        return None
    limits = torch.iinfo(dtype)
    held = tuple(None if bound is None else min(max(bound, limits.min), limits.max) for bound in bounds)
    return None if held == bounds else site.again(x, *held)


@_form(aten.gather.default, aten.scatter.src, aten.scatter.value, aten.scatter_add.default)
def _long_index(site: Site, x: Node, dim: int, index: Node, *rest: Argument, **kwargs: Argument) -> Node | None:
    if value_of(index).dtype == torch.int64:
        return None
    return site.again(x, dim, site.cast(index, torch.int64), *rest, **kwargs)
