"""Splits and shuffles of channels, folded into weights."""

import itertools
import math

import numpy as np
import torch
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass, with_weight_scales
from arm_passes.ir.arguments import int_arg, ints_arg, nodes_arg
from arm_passes.ir.encoding import Array
from arm_passes.ir.nodes import aten, constant_of, shape_of, sole_user, source_of, target_of
from arm_passes.quantize.structure import weight_axis

Channel = tuple[Node, int]

_MOST_RUNS = 16


class _RowsPass(FormPass):
    """Products that shared weights, as the steps of a recurrent layer do, share their parts too."""

    def __init__(self, tfa_pass: bool = False) -> None:
        super().__init__(tfa_pass)
        self._parts: dict[tuple[Node, bytes], Node] = {}

    def rows_of(self, make: CoreBuilder, product: Node, x: Node, rows: Array) -> Node | None:
        """The product of `x` with only those outputs' weights."""
        parts: list[Node | None] = [None, None]
        for position, whole in enumerate(product.args[1:3]):
            if isinstance(whole, Node):
                if (data := constant_of(whole)) is None:
                    return None
                if (key := (whole, rows.tobytes())) not in self._parts:
                    self._parts[key] = make.constant(data[rows])
                parts[position] = self._parts[key]
        return with_weight_scales(make.keep(target_of(product), x, *parts, *product.args[3:]), product, rows)


class SplitProductsPass(_RowsPass):
    """A product whose channels are only ever sliced apart, as into Q, K and V, becomes one for each slice.

    Each then has a scale of its own, and no transpose has to move all of them together.
    """

    target_ops = (aten.slice.Tensor,)

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        whole, axis = source_of(node), int_arg(node, 1)
        if not _is_partitioned(whole, axis):
            return None
        views: list[tuple[Node, int]] = []  # each with the place of the sliced axis in it
        x, shape, place = whole, shape_of(whole), axis
        while x.target in (aten.reshape.default, aten.permute.default) and sole_user(source_of(x)) is x:
            views.append((x, place))
            x, earlier = source_of(x), _axis_before(x, place)
            if earlier is None:  # this view splits the axis off
                break
            shape, place = shape_of(x), earlier
        channels = weight_axis(x)
        if channels is None or (x.target is aten.convolution.default and (x.args[6] or x.args[8] != 1)):
            return None

        # The slice takes whole channels if its axis lies within the channel axis.
        before, count = math.prod(shape_of(x)[:channels]), shape_of(x)[channels]
        outer, extent = math.prod(shape[:place]), shape[place]
        if outer % before or count % (outer // before * extent):
            return None
        taken = slice(int_arg(node, 2), int_arg(node, 3), int_arg(node, 4))
        make.credit(x)
        part = self.rows_of(
            make, x, source_of(x), np.arange(count).reshape(outer // before, extent, -1)[:, taken].ravel()
        )
        if part is None:
            return None
        for view, place in reversed(views):
            if view.target is aten.permute.default:
                part = make.permute(part, ints_arg(view, 1))
            else:
                part = make.reshape(part, [*shape_of(view)[:place], shape_of(node)[axis], *shape_of(view)[place + 1 :]])
        return part


def _axis_before(view: Node, axis: int) -> int | None:
    """The axis of a view's operand that is this one, whole."""
    if view.target is aten.permute.default:
        return ints_arg(view, 1)[axis]
    after, before = shape_of(view), shape_of(source_of(view))
    same = (
        i
        for i, extent in enumerate(before)
        if (math.prod(before[:i]), extent) == (math.prod(after[:axis]), after[axis])
    )
    return next(same, None)


def _is_partitioned(whole: Node, axis: int) -> bool:
    """Whether the value's users are all slices of one axis that do not overlap."""
    if any(user.target is not aten.slice.Tensor or user.args[1] != axis for user in whole.users):
        return False
    taken = [i for user in whole.users for i in range(int_arg(user, 2), int_arg(user, 3), int_arg(user, 4))]
    return len(taken) == len(set(taken))


class FoldShufflesPass(_RowsPass):
    """A convolution reads shuffled channels straight from where they were made, with its weights reordered."""

    target_ops = (aten.convolution.default,)

    def __init__(self, tfa_pass: bool = False) -> None:
        super().__init__(tfa_pass)
        self._known: dict[Node, list[Channel]] = {}
        self._shuffled: set[Node] = set()

    def replacement(self, make: CoreBuilder, node: Node) -> Node | None:
        x, weight, groups = source_of(node), constant_of(node.args[1]), node.args[8]
        channels = self._channels(x)
        depthwise = groups == len(channels) == shape_of(node)[1]
        if x not in self._shuffled or weight is None or node.args[6] or not (groups == 1 or depthwise):
            return None
        rank = {source: i for i, source in enumerate(dict.fromkeys(source for source, _ in channels))}
        order = np.array(sorted(range(len(channels)), key=lambda i: (rank[channels[i][0]], channels[i][1])))
        steps = itertools.groupby(enumerate(channels[i] for i in order), lambda at: (at[1][0], at[1][1] - at[0]))
        runs = [[channel for _, channel in run] for _, run in steps]
        if len(runs) > _MOST_RUNS:
            return None
        gathered = make(aten.cat.default, [make.slice(run[0][0], 1, run[0][1], run[-1][1] + 1) for run in runs], 1)
        if not depthwise:
            dense = make.keep(aten.convolution.default, gathered, make.constant(weight[:, order]), *node.args[2:])
            return with_weight_scales(dense, node, slice(None))
        # A depthwise convolution passes the order on. The next dense one takes it up.
        reordered = self.rows_of(make, node, gathered, order) if _feeds_dense(node) else None
        if reordered is None:
            return None
        return make.keep(aten.index_select.default, reordered, 1, make.constant(torch.from_numpy(np.argsort(order))))

    def _channels(self, node: Node) -> list[Channel]:
        """Where each channel of an image was made."""
        if node not in self._known:
            self._known[node] = [(node, index) for index in range(shape_of(node)[1])]
            sources, order = _rearrangement(node)
            if sources:
                channels = [channel for source in sources for channel in self._channels(source)]
                self._known[node] = [channels[index] for index in order]
                if (np.diff(order) != 1).any() or not self._shuffled.isdisjoint(sources):
                    self._shuffled.add(node)
        return self._known[node]


def _feeds_dense(node: Node) -> bool:
    return all(user.target is aten.convolution.default and user.args[8] == 1 for user in node.users)


def _rearrangement(node: Node) -> tuple[list[Node], Array]:
    """If the image only rearranges the channels of others: those, and the place of each of its channels in them."""
    shape = shape_of(node)
    indices = np.arange(shape[1])
    if node.target is aten.cat.default and node.args[1] == 1:
        return nodes_arg(node), indices
    if node.target is aten.slice.Tensor and node.args[1] == 1:
        return [source_of(node)], int_arg(node, 2) + indices * int_arg(node, 4)
    if node.target is aten.index_select.default and node.args[1] == 1 and (at := constant_of(node.args[2])) is not None:
        return [source_of(node)], at.numpy()
    if node.target is aten.reshape.default and (turn := source_of(node)).target is aten.permute.default:
        split = source_of(turn)
        view, order = shape_of(split), ints_arg(turn, 1)
        if split.target is aten.reshape.default and shape_of(source_of(split)) == shape and len(view) > 2:
            swaps_factors = view[0] == shape[0] and view[1] * view[2] == shape[1]
            if swaps_factors and order == [0, 2, 1, *range(3, len(view))]:
                return [source_of(split)], indices.reshape(view[1:3]).T.ravel()
    return [], indices
