"""`EmbeddingBag`: a look-up, and a sum, mean or maximum over the rows of each bag."""

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import CoreBuilder, reducer
from arm_passes.ir.nodes import aten, constant_of, dtype_of, shape_of, size_of

_SUM, _MEAN, _MAX = range(3)


@reducer(aten.embedding_bag.padding_idx)
def _with_padding(b: CoreBuilder, table: Node, *args: Argument) -> Node:
    """In this spelling a negative row counts from the end. In the others it stands for none."""
    *options, padding = args
    return b(
        aten._embedding_bag.default, table, *options, padding % shape_of(table)[0] if isinstance(padding, int) else -1
    )


@reducer(aten.embedding_bag.default, aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    b: CoreBuilder,
    table: Node,
    codes: Node,
    offsets: Node,
    _scales_gradients: bool,
    mode: int,
    _is_sparse: bool,
    weights: Node | None,
    has_last_offset: bool,
    padding: int | None = None,
) -> list[Node]:
    """The other three results serve only the gradient."""
    bags, known = size_of(offsets) - has_last_offset, constant_of(offsets)
    padding = None if padding is None or padding < 0 else padding
    length, rest = divmod(size_of(codes), max(bags, 1))
    if known is not None and not rest and torch.equal(known.long(), torch.arange(len(known)) * length):
        pooled = b.trace(_of_equal_bags, table, b.reshape(codes, [bags, length]), weights, mode, padding)
    else:
        pooled = b.trace(_of_any_bags, table, codes, offsets, has_last_offset, weights, mode, padding)
    return [pooled, *[b.full([0], 0, dtype_of(codes))] * 3]


def _rows(table: Tensor, codes: Tensor, weights: Tensor | None, mode: int, padding: int | None) -> Tensor:
    """The padding's row is replaced by one that changes no result."""
    if padding is not None:
        neutral = table.amin(0, True) if mode == _MAX else torch.zeros_like(table[:1])
        table = torch.cat([table[:padding], neutral, table[padding + 1 :]])
    rows = torch.nn.functional.embedding(codes, table)
    return rows if weights is None else rows * weights.reshape(*codes.shape, 1)


def _of_equal_bags(table: Tensor, codes: Tensor, weights: Tensor | None, mode: int, padding: int | None) -> Tensor:
    rows = _rows(table, codes, weights, mode, padding)
    if padding is None and mode == _MEAN:
        return rows.mean(1)
    pooled = rows.amax(1) if mode == _MAX else rows.sum(1)
    return pooled if padding is None else _by_count(pooled, codes != padding, mode)


def _of_any_bags(
    table: Tensor,
    codes: Tensor,
    offsets: Tensor,
    has_last_offset: bool,
    weights: Tensor | None,
    mode: int,
    padding: int | None,
) -> Tensor:
    """A matrix says which codes each bag holds, so that no shape depends on the offsets."""
    bounds = offsets if has_last_offset else torch.cat([offsets, offsets.new_full([1], len(codes))])
    places = torch.arange(len(codes), dtype=offsets.dtype, device=codes.device)
    members = (places >= bounds[:-1, None]) & (places < bounds[1:, None])
    rows = _rows(table, codes, weights, mode, padding)
    if mode == _MAX:
        pooled = torch.where(members[:, :, None], rows, table.amin(0)).amax(1)
    else:
        pooled = members.to(rows.dtype) @ rows
    return _by_count(pooled, members if padding is None else members & (codes != padding), mode)


def _by_count(pooled: Tensor, members: Tensor, mode: int) -> Tensor:
    """Turns a sum into a mean. An empty bag gives zeros in every mode."""
    if mode == _SUM:
        return pooled
    counts = members.to(pooled.dtype).sum(1, True)
    return pooled / counts.clamp(min=1) if mode == _MEAN else pooled * counts.clamp(max=1)
