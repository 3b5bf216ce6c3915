"""Gives in-place writes their meaning in a functional graph.

A write to a view is scattered back into its base, and the base's other views are taken again when next read.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument, map_arg

from arm_passes.canonical.schemas import bind, functional_spelling, has_tag, is_view
from arm_passes.canonical.sizes import Sizes
from arm_passes.errors import ArmPassError
from arm_passes.ir.inference import without_data
from arm_passes.ir.nodes import Operator, aten, dtype_of, rank_of, shape_of, size_of, source_of, target_of, value_of
from arm_passes.ir.registry import overloads_of

DROPOUTS = (aten.dropout, aten.feature_dropout, aten.alpha_dropout, aten.feature_alpha_dropout)

_VIEW_OR_COPY = overloads_of(aten.reshape, aten.reshape_as, aten.flatten, aten.ravel, aten.contiguous, *DROPOUTS)
_VIEW_OR_COPY |= overloads_of(aten.to, aten.type_as)
_KEEPS_ORDER = _VIEW_OR_COPY | overloads_of(aten.view, aten.view_as, aten.unflatten, aten.squeeze, aten.unsqueeze)
_KEEPS_ORDER |= overloads_of(aten.alias, aten.detach)
_SCATTERS = {aten.slice.Tensor: aten.slice_scatter.default, aten.select.int: aten.select_scatter.default}


def view_operator(node: Node) -> Operator | None:
    """The operator, if `node` may share memory with its first argument."""
    op = target_of(node)
    if has_tag(op, torch.Tag.inplace_view):
        return functional_spelling(op)
    if op is operator.getitem:
        return op if isinstance(node.args[0], Node) and view_operator(node.args[0]) else None
    return op if is_view(op) or op in _VIEW_OR_COPY else None


class Memory:
    """The current value, in the new graph, of each node of the exported graph."""

    def __init__(self, call: Callable[..., Node], sizes: Sizes) -> None:
        self._call = call
        self._sizes = sizes
        self._values: dict[Node, Argument] = {}
        self._same: dict[Node, Node] = {}
        self._views: dict[Node, list[Node]] = defaultdict(list)

    def define(self, node: Node, value: Argument) -> None:
        self._values[node] = value
        if view_operator(node):
            self._views[self._parent(node)].append(node)

    def rename(self, node: Node, other: Node) -> None:
        """Makes `node` another name for the same tensor."""
        self._same[node] = self._same.get(other, other)

    def read(self, node: Node) -> Argument:
        node = self._same.get(node, node)
        if node not in self._values:
            self.define(node, self.take_view(node))
        return self._values[node]

    def take_view(self, view: Node, base: Argument = None) -> Node:
        """Applies a view's operator to `base`, by default the current value of what it is a view of."""
        op = view_operator(view)
        assert op is not None
        base = self.read(self._parent(view)) if base is None else base
        args, kwargs = bind(op, [base, *map_arg(view.args[1:], self.read)], map_arg(view.kwargs, self.read))
        if op is aten.as_strided.default:
            args[0], args[3] = self._in_storage_order(view, base, args[3])
        return self._call(op, *args, **kwargs)

    def write(self, node: Node, value: Node) -> None:
        node = self._same.get(node, node)
        if self._is_alias(node):
            viewed = self._parent(node)
            if node.target is operator.getitem:
                viewed = self._parent(viewed)
            self.write(viewed, self._scatter(node, cast(Node, self.read(viewed)), value))
            self.read(self._parent(node))  # a stale parent would hide this view from the next write
        else:
            self._forget_views(node)
        self.define(node, value)

    def _parent(self, view: Node) -> Node:
        parent = self._same.get(source_of(view), source_of(view))
        while view.target is aten.as_strided.default and self._is_alias(parent):  # it addresses the whole storage
            parent = self._parent(parent)
        return parent

    def _forget_views(self, node: Node) -> None:
        for view in self._views.pop(node, ()):
            if self._is_alias(view):
                self._values.pop(view, None)
                self._forget_views(view)

    def _layout(self, node: Node) -> Tensor:
        return self._sizes.layout(value_of(node))

    def _is_alias(self, node: Node) -> bool:
        op = view_operator(node)
        if op is None or op not in _VIEW_OR_COPY:
            return op is not None
        if dtype_of(node) != value_of(source_of(node)).dtype:
            return False
        base = self._layout(source_of(node))
        rest = [
            self._layout(arg) if isinstance(arg, Node) and torch.is_tensor(value_of(arg)) else arg
            for arg in node.args[1:]
        ]
        args = [arg if isinstance(arg, Tensor) else without_data(map_arg(arg, self.read)) for arg in rest]
        result = cast(Tensor, op(base, *args, **{name: without_data(arg) for name, arg in node.kwargs.items()}))
        return result.untyped_storage() is base.untyped_storage()

    def _in_storage_order(self, view: Node, base: Argument, offset: Argument) -> tuple[Node, int]:
        root = self._parent(view)
        layout = self._layout(root)
        order = sorted(range(layout.ndim), key=lambda axis: -layout.stride()[axis])
        own, start = self._sizes.of([value_of(node).storage_offset() for node in (source_of(view), root)])
        if not layout.permute(order).is_contiguous():
            raise ArmPassError("it reads the memory of a tensor that has gaps: call .contiguous() first")
        return self._call(aten.permute.default, base, order), (offset if isinstance(offset, int) else own) - start

    def _scatter(self, view: Node, base: Node, value: Node) -> Node:
        """`base` with `value` in the elements that `view` shows."""
        op, call = view_operator(view), self._call
        if op is aten.view.dtype:
            raise ArmPassError("it writes through a view of another element type: write to the tensor itself")
        if op in _KEEPS_ORDER:
            return call(aten.reshape.default, value, shape_of(base))
        if op in (aten.transpose.int, aten.t.default):
            return self.take_view(view, value)
        if op is aten.permute.default:
            dims = [dim % rank_of(base) for dim in cast(list[int], view.args[1])]
            return call(op, value, [dims.index(axis) for axis in range(len(dims))])
        if op in _SCATTERS:
            args, kwargs = map_arg((view.args[1:], view.kwargs), self.read)
            return call(_SCATTERS[op], base, value, *args, **kwargs)
        count = call(aten.arange.default, size_of(base), device=torch.device("cpu"))
        positions = call(aten.reshape.default, count, shape_of(base))
        if op is operator.getitem:
            positions = self.take_view(source_of(view), positions)
        flat, index, source = (
            call(aten.reshape.default, x, [-1]) for x in (base, self.take_view(view, positions), value)
        )
        return call(aten.reshape.default, call(aten.index_copy.default, flat, 0, index, source), shape_of(base))
