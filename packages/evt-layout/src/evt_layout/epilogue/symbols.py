"""The values that a traced function computes with, and the functions that it may call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from evt_layout.epilogue.layout_nodes import LayoutNode
from evt_layout.epilogue.nodes import Array, ComputeNode, LoadNode, NodeBase, ReductionNode
from evt_layout.epilogue.tensor import Tensor
from evt_layout.errors import LayoutError
from evt_layout.shapes import Shape


@dataclass
class Recorder:
    """Collects the nodes that a traced function makes."""

    element_compute: np.dtype[np.generic]
    nodes: list[NodeBase] = field(default_factory=list)

    def name(self) -> str:
        """A name that no Python variable has."""
        return f"%{len(self.nodes)}"

    def record(self, node: NodeBase, *operands: Symbol) -> Symbol:
        node.inputs = [operand.node for operand in operands]
        node.type_propagation(node.inputs)
        node.shape_propagation(node.inputs)
        self.nodes.append(node)
        return Symbol(self, node)

    def symbol(self, value: Symbol | float) -> Symbol:
        if isinstance(value, Symbol) and value.recorder is self:
            return value
        if isinstance(value, int | float | np.number):
            return self.record(LoadNode(self.name(), Tensor(self.element_compute, ()), value=value))
        raise LayoutError(f"an epilogue computes with its arguments and with numbers, not this {type(value).__name__}")


def _operator(fn: np.ufunc, swapped: bool = False) -> Callable[[Symbol, Symbol | float], Symbol]:
    return lambda self, other: _compute(fn, other, self) if swapped else _compute(fn, self, other)


@dataclass(frozen=True, eq=False)
class Symbol:
    """Stands for a tensor while a function is traced. Arithmetic on it records nodes."""

    recorder: Recorder
    node: NodeBase

    __array_ufunc__ = None  # so that NumPy's scalars defer to the operators below
    __add__, __radd__ = _operator(np.add), _operator(np.add, swapped=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, swapped=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, swapped=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, swapped=True)

    @property
    def shape(self) -> Shape:
        return self.node.tensor.shape

    def __neg__(self) -> Symbol:
        return _compute(np.negative, self)

    def __bool__(self) -> NoReturn:
        raise LayoutError("an epilogue cannot branch on the value of a tensor")

    def __eq__(self, other: object) -> NoReturn:
        raise LayoutError("an epilogue cannot compare tensors")


def permute(x: Symbol, indices: Iterable[int]) -> Symbol:
    return x.recorder.record(LayoutNode(x.recorder.name(), permute, {"indices": indices}), x)


def reshape(x: Symbol, new_shape: Iterable[int]) -> Symbol:
    return x.recorder.record(LayoutNode(x.recorder.name(), reshape, {"new_shape": new_shape}), x)


def sum(x: Symbol, dim: int | Sequence[int]) -> Symbol:
    return _reduce(np.add, x, dim)


def max(x: Symbol, dim: int | Sequence[int]) -> Symbol:
    return _reduce(np.maximum, x, dim)


def maximum(x: Symbol | float, y: Symbol | float) -> Symbol:
    return _compute(np.maximum, x, y)


def minimum(x: Symbol | float, y: Symbol | float) -> Symbol:
    return _compute(np.minimum, x, y)


def multiply_add(x: Symbol | float, y: Symbol | float, z: Symbol | float) -> Symbol:
    return _compute(_multiply_add, x, y, z)


def relu(x: Symbol) -> Symbol:
    return maximum(x, 0)


def exp(x: Symbol) -> Symbol:
    return _compute(np.exp, x)


def tanh(x: Symbol) -> Symbol:
    return _compute(np.tanh, x)


def sigmoid(x: Symbol) -> Symbol:
    return _compute(_sigmoid, x)


def _multiply_add(x: NDArray[np.float64], y: NDArray[np.float64], z: NDArray[np.float64]) -> Array:
    return x * y + z


def _sigmoid(x: NDArray[np.float64]) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _compute(fn: Callable[..., Array], *values: Symbol | float) -> Symbol:
    recorder = next((value.recorder for value in values if isinstance(value, Symbol)), None)
    if recorder is None:
        raise LayoutError(f"{fn.__name__} needs at least one traced tensor")
    operands = [recorder.symbol(value) for value in values]
    return recorder.record(ComputeNode(recorder.name(), fn, recorder.element_compute), *operands)


def _reduce(fn: np.ufunc, x: Symbol, dim: int | Sequence[int]) -> Symbol:
    axes = dim if isinstance(dim, Sequence) else [dim]
    return x.recorder.record(ReductionNode(x.recorder.name(), fn, axes, x.recorder.element_compute), x)
