"""Epilogues: elementwise graphs over a matrix product, with their layout changes moved into strides."""

from evt_layout.epilogue.elimination import eliminate_layouts
from evt_layout.epilogue.graph import Epilogue
from evt_layout.epilogue.layout_nodes import LayoutNode, PermutationImpl, ReshapeImpl
from evt_layout.epilogue.nodes import Access, ComputeNode, LoadNode, NodeBase, ReductionNode, StoreNode
from evt_layout.epilogue.symbols import (
    Symbol,
    exp,
    max,
    maximum,
    minimum,
    multiply_add,
    permute,
    relu,
    reshape,
    sigmoid,
    sum,
    tanh,
)
from evt_layout.epilogue.tensor import Tensor
from evt_layout.epilogue.tracing import trace

__all__ = [
    "Access",
    "ComputeNode",
    "Epilogue",
    "LayoutNode",
    "LoadNode",
    "NodeBase",
    "PermutationImpl",
    "ReductionNode",
    "ReshapeImpl",
    "StoreNode",
    "Symbol",
    "Tensor",
    "eliminate_layouts",
    "exp",
    "max",
    "maximum",
    "minimum",
    "multiply_add",
    "permute",
    "relu",
    "reshape",
    "sigmoid",
    "sum",
    "tanh",
    "trace",
]
