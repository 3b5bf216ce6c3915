"""Nested C loops over strided views of tensors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from exir_firmware.plain.steps import Buffer
from exir_schema import ScalarType


@dataclass(frozen=True)
class View:
    """Elements from `address` on, which lies in `buffer` unless they are constants. `start` is a C expression."""

    address: str
    buffer: Buffer | None
    dtype: ScalarType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: str = ""

    @staticmethod
    def whole(address: str, buffer: Buffer | None, dtype: ScalarType, shape: Sequence[int]) -> "View":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return View(address, buffer, dtype, tuple(shape), strides)

    @property
    def element_type(self) -> str:
        return f"any_{self.dtype.dtype_name}"

    def broadcast(self, shape: Sequence[int]) -> "View":
        own = (stride * (extent > 1) for extent, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=tuple(shape), strides=(*[0] * (len(shape) - len(self.shape)), *own))

    def permuted(self, order: Sequence[int]) -> "View":
        return replace(self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def narrowed(self, axis: int, first: int | str, count: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        start = _sum([self.start, _term(str(first), strides[axis]) if first else ""])
        shape[axis], strides[axis] = count, strides[axis] * step
        return replace(self, shape=tuple(shape), strides=tuple(strides), start=start)

    def element(self, index: str) -> str:
        const = "" if self.buffer else "const "
        return f"(({const}{self.element_type} *){self.address})[{_sum([self.start, index]) or 0}]"


def assign(target: View, sources: Sequence[View], formula: Callable[..., str] = str) -> list[str]:
    """Sets each element of `target` to the `formula` of the sources' elements, which are broadcast."""
    if 0 in target.shape:
        return []
    views = [target, *(source.broadcast(target.shape) for source in sources)]
    loops = _merged([(extent, [view.strides[axis] for view in views]) for axis, extent in enumerate(target.shape)])
    is_plain = formula is str and sources[0].dtype == target.dtype and loops and loops[-1][1] == [1, 1]
    run = loops.pop()[0] if is_plain else 0
    elements = [
        view.element(_sum([_term(f"i{depth}", strides[n]) for depth, (_, strides) in enumerate(loops)]))
        for n, view in enumerate(views)
    ]
    if run:
        statement = f"memmove(&{elements[0]}, &{elements[1]}, {run * target.dtype.itemsize});"
    else:
        statement = f"{elements[0]} = ({target.element_type})({formula(*elements[1:])});"
    heads = [f"for (size_t i{depth} = 0; i{depth} < {extent}; i{depth}++)" for depth, (extent, _) in enumerate(loops)]
    return ["    " * depth + line for depth, line in enumerate([*heads, statement])]


def _merged(loops: Sequence[tuple[int, list[int]]]) -> list[tuple[int, list[int]]]:
    """Neighbouring axes are one loop if every view steps through them evenly."""
    merged: list[tuple[int, list[int]]] = []
    for extent, strides in (loop for loop in loops if loop[0] > 1):
        if merged and merged[-1][1] == [stride * extent for stride in strides]:
            extent *= merged.pop()[0]
        merged.append((extent, strides))
    return merged


def _term(variable: str, factor: int) -> str:
    return "" if factor == 0 else variable if factor == 1 else f"{variable} * {factor}"


def _sum(terms: Sequence[str]) -> str:
    return " + ".join(filter(None, terms))
