"""Splits and shuffles of channels, folded into weights."""

import itertools
import math
from dataclasses import replace

import numpy as np
import torch
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Array
from arm_passes.ir.nodes import aten, constant_of, data_of, shape_of, sole_user
from arm_passes.ir.operators import Cat, Conv, Indexed, Layer, Permute, Reshape, Slice

Channel = tuple[Node, int]

_MOST_RUNS = 16


class _RowsPass(FormPass):
    """Layers that shared weights, as the steps of a recurrent layer do, share their parts too."""

    def __init__(self, tfa_pass: bool = False) -> None:
        super().__init__(tfa_pass)
        self._parts: dict[tuple[Node, bytes], Node] = {}

    def rows_of(self, make: CoreBuilder, layer: Layer, rows: Array) -> Node:
        """The layer with only those output channels."""

        def part(whole: Node) -> Node:
            if (key := (whole, rows.tobytes())) not in self._parts:
                self._parts[key] = make.constant(data_of(whole)[rows])
            return self._parts[key]

        weight, bias = part(layer.weight), layer.bias and part(layer.bias)
        scales = None if layer.weight_scales is None else layer.weight_scales[rows]
        return make.keep_call(replace(layer, weight=weight, bias=bias, weight_scales=scales))


class SplitProductsPass(_RowsPass):
    """A layer whose channels are only ever sliced apart, as into Q, K and V, becomes one for each slice.

    Each then has a scale of its own, and no transpose has to move all of them together.
    """

    target_ops = (aten.slice.Tensor,)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        cut = Slice.of(node)
        if not _is_partitioned(cut.x, cut.axis):
            return None
        moves: list[tuple[Reshape | Permute, int]] = []  # each with the place of the sliced axis in its result
        x, shape, place = cut.x, shape_of(cut.x), cut.axis
        while (move := Reshape.match(x) or Permute.match(x)) and sole_user(move.x) is x:
            moves.append((move, place))
            x, earlier = move.x, move.axis_before(place)
            if earlier is None:  # this reshape splits the axis off
                break
            shape, place = shape_of(x), earlier
        layer = Layer.match(x)
        if layer is None or (isinstance(layer, Conv) and (layer.transposed or layer.groups != 1)):
            return None

        # The slice takes whole channels if its axis lies within the channel axis.
        before, count = math.prod(shape_of(x)[: layer.axis]), shape_of(x)[layer.axis]
        outer, extent = math.prod(shape[:place]), shape[place]
        if outer % before or count % (outer // before * extent):
            return None
        make.credit(x)
        part = self.rows_of(make, layer, np.arange(count).reshape(outer // before, extent, -1)[:, cut.taken].ravel())
        for move, place in reversed(moves):
            if isinstance(move, Permute):
                part = make.permute(part, move.order)
            else:
                part = make.reshape(part, [*move.shape[:place], len(cut.taken), *move.shape[place + 1 :]])
        return part


def _is_partitioned(whole: Node, axis: int) -> bool:
    """Whether the value's users are all slices of one axis that do not overlap."""
    cuts = [cut for cut in map(Slice.match, whole.users) if cut and cut.axis == axis]
    taken = [position for cut in cuts for position in cut.taken]
    return len(cuts) == len(whole.users) and len(taken) == len(set(taken))


class FoldShufflesPass(_RowsPass):
    """A convolution reads shuffled channels straight from where they were made, with its weights reordered."""

    target_ops = (aten.convolution.default,)

    def __init__(self, tfa_pass: bool = False) -> None:
        super().__init__(tfa_pass)
        self._known: dict[Node, list[Channel]] = {}
        self._shuffled: set[Node] = set()

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        conv = Conv.of(node)
        channels = self._channels(conv.x)
        depthwise = conv.groups == len(channels) == shape_of(node)[1]
        if conv.x not in self._shuffled or conv.transposed or not (conv.groups == 1 or depthwise):
            return None
        rank = {source: i for i, source in enumerate(dict.fromkeys(source for source, _ in channels))}
        order = np.array(sorted(range(len(channels)), key=lambda i: (rank[channels[i][0]], channels[i][1])))
        steps = itertools.groupby(enumerate(channels[i] for i in order), lambda at: (at[1][0], at[1][1] - at[0]))
        runs = [[channel for _, channel in run] for _, run in steps]
        if len(runs) > _MOST_RUNS:
            return None
        gathered = make(aten.cat.default, [make.slice(run[0][0], 1, run[0][1], run[-1][1] + 1) for run in runs], 1)
        if not depthwise:
            return make.keep_call(replace(conv, x=gathered, weight=make.constant(data_of(conv.weight)[:, order])))
        # A depthwise convolution passes the order on. The next dense one takes it up.
        if not all(reader and reader.groups == 1 for reader in map(Conv.match, node.users)):
            return None
        reordered = self.rows_of(make, replace(conv, x=gathered), order)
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


def _rearrangement(node: Node) -> tuple[list[Node], Array]:
    """If the image only rearranges the channels of others: those, and the place of each of its channels in them."""
    shape = shape_of(node)
    indices = np.arange(shape[1])
    match Call.of(node):
        case Cat(axis=1) as cat:
            return cat.data, indices
        case Slice(axis=1) as cut:
            return cut.data, np.array(cut.taken)
        case Indexed(aten.index_select.default, x, axis=1, index=index) if constant_of(index) is not None:
            return [x], data_of(index).numpy()
        case Reshape(x=x) if (turn := Permute.match(x)) and (split := Reshape.match(turn.x)):
            view = split.shape
            swaps_factors = list(turn.order) == [0, 2, 1, *range(3, len(view))] and shape_of(split.x) == shape
            if swaps_factors and view[0] == shape[0] and view[1] * view[2] == shape[1]:
                return split.data, indices.reshape(view[1:3]).T.ravel()
    return [], indices
