"""An epilogue graph: its NumPy evaluator and its printed forms."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evt_layout.epilogue.layout_nodes import LayoutNode
from evt_layout.epilogue.nodes import Array, ComputeNode, LoadNode, NodeBase, ReductionNode, StoreNode
from evt_layout.epilogue.tensor import Tensor
from evt_layout.errors import LayoutError
from evt_layout.view import View


@dataclass(frozen=True)
class Epilogue:
    """An epilogue's `nodes` in topological order, with its arguments and results as the caller holds them."""

    nodes: tuple[NodeBase, ...]
    arguments: Mapping[str, Tensor]
    results: Mapping[str, Tensor]

    def get_node_meta(self, name: str) -> NodeBase:
        return {node.name: node for node in self.nodes}[name]

    def evaluate(self, /, **arrays: ArrayLike) -> dict[str, Array]:
        """Runs the graph. Every load and store goes through its strides into a flat buffer."""
        if arrays.keys() != self.arguments.keys():
            raise LayoutError(f"the epilogue takes {', '.join(self.arguments)}, not {', '.join(arrays)}")
        buffers = {name: _packed(name, np.asarray(arrays[name]), tensor) for name, tensor in self.arguments.items()}
        values: dict[NodeBase, Array] = {}
        results = {}
        for node in self.nodes:
            inputs = [values[meta] for meta in node.inputs]
            if isinstance(node, StoreNode):
                results[node.name] = _stored(node, inputs[0])[self.results[node.name].view.offset_array()]
            else:
                values[node] = np.asarray(_value(node, inputs, buffers)).astype(node.element)
        return {name: results[name] for name in self.results}

    def __str__(self) -> str:
        return "\n".join(f"{node.name} = {node.describe()}{_operands(node)}: {node.tensors[-1]}" for node in self.nodes)

    def to_dot(self) -> str:
        """The graph in Graphviz's language. Edge labels give the order of operands."""
        numbers = {node: number for number, node in enumerate(self.nodes)}
        lines = []
        for node, number in numbers.items():
            label = f"{node.name}\n{node.describe()}\n{node.tensors[-1]}"
            quoted = label.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            lines.append(f'n{number} [label="{quoted}", shape={"ellipse" if node.op == "compute" else "box"}];')
            lines.extend(f"n{numbers[meta]} -> n{number} [label={i}];" for i, meta in enumerate(node.inputs))
        return "digraph epilogue {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _operands(node: NodeBase) -> str:
    return f" [{', '.join(meta.name for meta in node.inputs)}]" if node.inputs else ""


def _packed(name: str, array: Array, tensor: Tensor) -> Array:
    if array.shape != tensor.shape:
        raise LayoutError(f"{name} has shape {array.shape}, but was traced with {tensor.shape}")
    return _scattered(array.astype(tensor.element), tensor.view)


def _scattered(array: Array, view: View) -> Array:
    offsets = view.offset_array()
    buffer = np.zeros(offsets.max(initial=0) + 1, array.dtype)
    buffer[offsets] = array.reshape(view.shape)
    return buffer


def _value(node: NodeBase, inputs: list[Array], buffers: Mapping[str, Array]) -> Array:
    match node:
        case LoadNode(value=None):
            return buffers[node.source][node.tensor.view.offset_array()]
        case LoadNode():
            return np.full(node.tensor.shape, node.value)
        case ComputeNode():
            return node.fn(*(array.astype(node.element_compute) for array in inputs)).astype(node.element_compute)
        case ReductionNode():
            return np.asarray(node.fn.reduce(inputs[0].astype(node.element_compute), axis=node.dim))
        case LayoutNode():
            return inputs[0].ravel()[node.underlying_impl.apply(View.contiguous(inputs[0].shape)).offset_array()]
    raise LayoutError(f"cannot evaluate the {node.op} node {node.name}")


def _stored(node: StoreNode, array: Array) -> Array:
    view = node.store_tensor.view
    if node.reduction is None:
        return _scattered(array.astype(node.element), view)
    offsets, terms = view.offset_array().ravel(), array.astype(node.reduction.element_compute).ravel()
    order = np.argsort(offsets, kind="stable")
    targets, starts = np.unique(offsets[order], return_index=True)
    buffer = np.zeros(targets[-1] + 1, node.element)
    buffer[targets] = node.reduction.fn.reduceat(terms[order], starts, dtype=terms.dtype)
    return buffer
