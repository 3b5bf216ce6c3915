"""Matrix multiplication and attention. With a constant matrix it is `linear`, and otherwise `bmm`."""

import math

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder, decomposition, reducer
from arm_passes.canonical.constants import unexpanded
from arm_passes.canonical.operators.creation import TRAINING_MODE
from arm_passes.canonical.operators.quantized import with_given_scales
from arm_passes.errors import ArmPassError
from arm_passes.ir.nodes import aten, constant_of, dtype_of, rank_of, shape_of
from arm_passes.ir.operators import Linear


def _is_weight(x: Node) -> bool:
    """Whether `x` is one constant matrix or vector of floats, however often it is repeated along batch axes."""
    data = constant_of(x)
    return data is not None and data.is_floating_point() and math.prod(unexpanded(data).shape[:-2]) == 1


def _matrix(b: CoreBuilder, x: Node) -> Node:
    while rank_of(x) > 2:
        x = b(aten.select.int, x, 0, 0)
    return x


def _swapped(b: CoreBuilder, x: Node) -> Node:
    return b(aten.transpose.int, x, -1, -2)


@reducer(aten.linear.default)
def _linear(b: CoreBuilder, x: Node, weight: Node, bias: Node | None) -> Node:
    if rank_of(weight) != 2 or not _is_weight(weight):
        y = _matmul(b, x, b(aten.t.default, weight))
    elif bias is None or (constant_of(bias) is not None and shape_of(bias) == shape_of(weight)[:1]):
        return b.keep_call(with_given_scales(Linear(aten.linear.default, x, weight, bias)))
    else:
        y = _linear(b, x, weight, None)
    return y if bias is None else b(aten.add.Tensor, y, bias)


@reducer(aten.matmul.default, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def _matmul(b: CoreBuilder, x: Node, y: Node) -> Node:
    if rank_of(y) == 1:
        return b(aten.squeeze.dim, _matmul(b, x, b(aten.unsqueeze.default, y, 1)), -1)
    if rank_of(x) == 1:
        return b(aten.squeeze.dim, _matmul(b, b(aten.unsqueeze.default, x, 0), y), -2)
    (*left, rows, inner), (*right, _, columns) = shape_of(x), shape_of(y)
    batch = list(torch.broadcast_shapes(left, right)) if left != right else left
    shape = [*batch, rows, columns]
    if inner == 0:
        return b.full(shape, 0, dtype_of(x))
    if _is_weight(y):
        return b.expand(_linear(b, x, _swapped(b, _matrix(b, y)), None), shape)
    if _is_weight(x):
        return b.expand(_swapped(b, _linear(b, _swapped(b, y), _matrix(b, x), None)), shape)
    if math.prod(right) == 1:
        x, y = b.reshape(x, [1, -1, inner]), b.reshape(y, [1, inner, columns])
    else:
        x = b.reshape(b.expand(x, [*batch, rows, inner]), [-1, rows, inner])
        y = b.reshape(b.expand(y, [*batch, inner, columns]), [-1, inner, columns])
    return b.reshape(b.keep(aten.bmm.default, x, y), shape)


@decomposition(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _added_product(offset: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    if not x.is_floating_point():
        alpha, beta = int(alpha), int(beta)
    product = x @ y * alpha
    return product + offset * beta if beta else product


@decomposition(aten.bilinear.default)
def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    halfway = torch.unflatten(torch.nn.functional.linear(y, weight.flatten(0, 1)), -1, weight.shape[:2])
    product = (halfway @ x.unsqueeze(-1)).squeeze(-1)
    return product if bias is None else product + bias


@decomposition(aten.scaled_dot_product_attention.default)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout > 0:
        raise ArmPassError(f"it drops weights at random, so {TRAINING_MODE}")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is None:
        return scores.softmax(-1) @ value
    if mask.dtype == torch.bool:
        scores, visible = torch.where(mask, scores, torch.finfo(scores.dtype).min), mask
    else:
        scores, visible = scores + mask, mask != -math.inf
    # Torch gives zeros for a query that may see no key.
    return torch.where(visible.any(-1, keepdim=True), scores.softmax(-1) @ value, 0.0)
