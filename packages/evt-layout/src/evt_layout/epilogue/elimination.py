"""Moves an epilogue's permutes, reshapes and reductions into the strides of its loads and stores.

Everything is put in terms of an *index*: a view with the accumulator's shape, whose offsets say which element of
a node's value meets each element of the accumulator. Indices go forwards from `accum` to find how each result is
stored, then backwards from the results to find how each argument is loaded.
"""

from collections import Counter
from copy import copy

import numpy as np

from evt_layout.epilogue.graph import Epilogue
from evt_layout.epilogue.layout_nodes import LayoutNode
from evt_layout.epilogue.nodes import ACCUMULATOR, ComputeNode, LoadNode, NodeBase, ReductionNode, StoreNode
from evt_layout.epilogue.tensor import Tensor
from evt_layout.errors import LayoutError
from evt_layout.view import View


def eliminate_layouts(epilogue: Epilogue) -> Epilogue:
    """An equal graph of loads, computations and stores that all have the accumulator's shape.

    A node that is needed in several layouts is repeated, as `x`, `x'`, and so on.
    """
    identity = View.contiguous(epilogue.arguments[ACCUMULATOR].shape)
    natural = _natural_indices(epilogue, identity)
    needed: dict[NodeBase, dict[View, list[View]]] = {node: {} for node in epilogue.nodes}
    stores: list[tuple[StoreNode, NodeBase, View]] = []
    # A result that does not depend on the accumulator comes last, to share the index of a use that does.
    results = [node for node in epilogue.nodes if isinstance(node, StoreNode)]
    for store in sorted(results, key=lambda node: node not in natural):
        path = [store, *store.inputs]
        while isinstance(path[-1], LayoutNode):
            path.extend(path[-1].inputs)
        reduction = path[-1] if isinstance(path[-1], ReductionNode) else None
        source = reduction.inputs[0] if reduction else path.pop()
        index = natural.get(source) or _free_index(store, source, reduction is not None, needed[source], identity)
        _require(source, index, needed, store, identity)
        stored = index
        for node in reversed(path):
            stored = _forwards(node, stored)
        view = store.store_tensor.view.compose(stored)
        stores.append((StoreNode(store.name, store.store_tensor.with_view(view), reduction), source, index))

    built: dict[tuple[NodeBase, View], NodeBase] = {}
    for node in epilogue.nodes:
        for repeat, (index, operand_indices) in enumerate(needed[node].items()):
            inputs = [built[operand] for operand in zip(node.inputs, operand_indices, strict=True)]
            built[node, index] = inputs[0] if isinstance(node, LayoutNode) else _rebuilt(node, repeat, index, inputs)
    for store, source, index in stores:
        store.inputs = [built[source, index]]
    nodes = (*dict.fromkeys(built.values()), *(store for store, _, _ in stores))
    _narrow_producers(nodes)
    return Epilogue(nodes, epilogue.arguments, epilogue.results)


def _reads(node: NodeBase, operand: NodeBase) -> View:
    """Which element of `operand` each element of `node` reads."""
    view = View.contiguous(operand.tensor.shape)
    return node.underlying_impl.apply(view) if isinstance(node, LayoutNode) else view.broadcast(node.tensor.shape)


def _forwards(node: NodeBase, index: View) -> View:
    """The index of `node`, given that of an input that it does not broadcast."""
    if isinstance(node, LayoutNode):
        return _reads(node, node.inputs[0]).inverse().compose(index)
    if isinstance(node, ReductionNode):
        shape = node.inputs[0].tensor.shape
        kept = View.contiguous(1 if axis in node.dim else extent for axis, extent in enumerate(shape))
        return kept.broadcast(shape).compose(index)
    return index


def _natural_indices(epilogue: Epilogue, identity: View) -> dict[NodeBase, View]:
    """The index of each node that depends on the accumulator, by the first path that leads to it."""
    indices = {epilogue.get_node_meta(ACCUMULATOR): identity}
    for node in epilogue.nodes:
        if operand := next((meta for meta in node.inputs if meta in indices), None):
            indices[node] = _forwards(node, indices[operand])
    return indices


def _free_index(
    store: StoreNode, source: NodeBase, reduced: bool, uses: dict[View, list[View]], identity: View
) -> View:
    """An index that reaches every element of a value which does not depend on the accumulator."""
    view = View.contiguous(source.tensor.shape)
    if uses and (not reduced or view.size == identity.size):
        return next(iter(uses))
    if view.size == identity.size:
        return identity
    extents = zip(reversed(view.shape), reversed(identity.shape), strict=False)
    if not reduced and len(view.shape) <= len(identity.shape) and all(old in (1, new) for old, new in extents):
        return view.broadcast(identity.shape)
    raise LayoutError(
        f"{store.name} is made from shape {view.shape}, which does not fit {ACCUMULATOR} {identity.shape}"
    )


def _require(
    source: NodeBase, index: View, needed: dict[NodeBase, dict[View, list[View]]], store: StoreNode, identity: View
) -> None:
    """Notes in `needed` the index of `source`, and the indices that this asks of everything before it."""
    pending = [(source, index, store.name)]
    while pending:
        node, index, user = pending.pop()
        if isinstance(node, ReductionNode):
            raise LayoutError(f"{store.name} computes with the reduction {node.name}, which can only be stored")
        if node.tensor.view.size > identity.size:
            raise LayoutError(
                f"{store.name} needs {node.name} of shape {node.tensor.shape}, "
                f"which is larger than {ACCUMULATOR} {identity.shape}"
            )
        if node.name == ACCUMULATOR and not _is_identity(index, identity):
            raise LayoutError(
                f"{store.name} needs {ACCUMULATOR} in two layouts at once: as {identity}, and through {user} as {index}"
            )
        if index not in needed[node]:
            needed[node][index] = [_reads(node, operand).compose(index) for operand in node.inputs]
            user = f"{node.name} = {node.describe()}"
            pending.extend((*operand, user) for operand in zip(node.inputs, needed[node][index], strict=True))


def _is_identity(index: View, identity: View) -> bool:
    # Stages that cannot be composed may still cancel, as a perfect shuffle does when repeated.
    return index == identity or (
        len(index.stages) > 1 and np.array_equal(index.offset_array(), identity.offset_array())
    )


def _rebuilt(node: NodeBase, repeat: int, index: View, inputs: list[NodeBase]) -> NodeBase:
    rebuilt = copy(node)
    rebuilt.name, rebuilt.inputs = node.name + "'" * repeat, inputs
    if isinstance(node, LoadNode):
        rebuilt.tensor = node.tensor.with_view(node.tensor.view.compose(index))
    else:
        rebuilt.tensor = Tensor(node.element, index.shape)
    return rebuilt


def _narrow_producers(nodes: tuple[NodeBase, ...]) -> None:
    """Has a computation that is only stored produce the stored type."""
    uses = Counter(meta for node in nodes for meta in node.inputs)
    for node in nodes:
        if isinstance(node, StoreNode) and not node.reduction:
            producer = node.inputs[0]
            if isinstance(producer, ComputeNode) and uses[producer] == 1:
                producer.element = producer.tensor.element = node.tensor.element
