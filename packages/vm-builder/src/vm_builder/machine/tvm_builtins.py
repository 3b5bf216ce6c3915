"""TVM's `vm.builtin.*` functions. Tensors and storage are NumPy arrays; shapes and tuples are tuples."""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vm_builder.bytecode.constants import VOID_DTYPE, Array, DType, Shape
from vm_builder.errors import ExecutionError
from vm_builder.machine.interpreter import Closure, Kernel


class Match(IntEnum):
    EQUALS_IMMEDIATE = 0
    STORE = 1
    IGNORE = 2
    EQUALS_STORED = 3


def make_closure(function: Closure, *captured: object) -> Closure:
    return Closure(function.name, function.target, (*captured, *function.captured))


def tuple_getitem(items: Sequence[object], index: int) -> object:
    if not 0 <= index < len(items):
        raise ExecutionError(f"a tuple of {len(items)} has no item {index}")
    return items[index]


def read_if_cond(condition: Array | int) -> bool:
    array = np.asarray(condition)
    if array.dtype.kind not in "biu" or not array.size:
        raise ExecutionError(f"a condition is an integer or bool tensor, not {array.dtype}{list(array.shape)}")
    return bool(array.flat[0])


def allocate(shape: Shape, dtype: DType) -> Array:
    try:
        return np.zeros(shape, dtype)
    except (MemoryError, ValueError) as error:
        raise ExecutionError(f"cannot allocate {dtype}{list(shape)}: {error}") from None


def alloc_storage(machine: object, shape: Shape, device_index: int, dtype: DType, scope: str = "global") -> Array:
    if device_index not in (0, -1):
        raise ExecutionError(f"there is no device {device_index}; the machine has only the CPU")
    return allocate(shape, dtype).reshape(-1).view(np.uint8)


def alloc_tensor(storage: Array, offset: int, shape: Shape, dtype: DType) -> Array:
    end = offset + math.prod(shape) * np.dtype(dtype).itemsize
    if not 0 <= offset <= end <= storage.size:
        raise ExecutionError(f"bytes {offset} to {end} lie outside a storage of {storage.size}")
    return storage[offset:end].view(dtype).reshape(shape)


def match_prim_value(value: int, heap: NDArray[np.int64], code: int, operand: int, context: str | None) -> None:
    if Match(code) == Match.STORE:
        heap[operand] = value
    elif code != Match.IGNORE:
        expected = operand if code == Match.EQUALS_IMMEDIATE else heap[operand]
        _require(value == expected, context, f"expected {expected} but got {value}")


def match_shape(value: Array | Shape, heap: NDArray[np.int64], rank: int, *rest: int | str | None) -> None:
    """`rest` is a code and an operand for each dimension, and then the context for errors."""
    shape, context = value.shape if isinstance(value, np.ndarray) else value, str(rest[2 * rank] or "")
    _require(len(shape) == rank, context, f"expected {rank} dimensions but got {len(shape)}")
    for axis, (code, operand) in enumerate(np.array(rest[: 2 * rank]).reshape(rank, 2)):
        match_prim_value(shape[axis], heap, code, operand, f"{context} shape[{axis}]")


def make_prim_value(heap: NDArray[np.int64], stored: int, operand: int) -> int:
    return int(heap[operand]) if stored else operand


def make_shape(heap: NDArray[np.int64], rank: int, *pairs: int) -> Shape:
    return tuple(make_prim_value(heap, pairs[2 * axis], pairs[2 * axis + 1]) for axis in range(rank))


def check_tensor_info(value: object, rank: int, *rest: DType | str | None) -> None:
    """`rest` is the element type, which may be left out, and the context for errors."""
    *dtypes, context = rest
    if not isinstance(value, np.ndarray):
        raise _failure(context, f"expected a tensor but got a {type(value).__name__}")
    _require(rank in (-1, value.ndim), context, f"expected {rank} dimensions but got {value.ndim}")
    for dtype in dtypes:
        _require(dtype in (VOID_DTYPE, value.dtype), context, f"expected {dtype} but got {value.dtype}")


def check_length(what: str, value: object, length: int, context: str | None) -> None:
    if not isinstance(value, tuple | list):
        raise _failure(context, f"expected a {what} but got a {type(value).__name__}")
    _require(length in (-1, len(value)), context, f"expected a {what} of {length} items but got {len(value)}")


def check_func_info(value: object, context: str | None) -> None:
    _require(callable(value), context, f"expected a function but got a {type(value).__name__}")


def _require(holds: bool, context: object, problem: str) -> None:
    if not holds:
        raise _failure(context, problem)


def _failure(context: object, problem: str) -> ExecutionError:
    return ExecutionError(f"{context}: {problem}".strip() if context else problem)


_FUNCTIONS: dict[str, Kernel] = {
    "alloc_shape_heap": lambda machine, size: allocate((size,), np.dtype(np.int64)),
    "alloc_storage": alloc_storage,
    "alloc_tensor": alloc_tensor,
    "check_func_info": check_func_info,
    "check_shape_info": partial(check_length, "shape"),
    "check_tensor_info": check_tensor_info,
    "check_tuple_info": partial(check_length, "tuple"),
    "copy": lambda value: value,
    "invoke_closure": lambda machine, closure, *args: closure(*args),
    "make_closure": make_closure,
    "make_prim_value": make_prim_value,
    "make_shape": make_shape,
    "make_tuple": lambda *items: items,
    "match_prim_value": match_prim_value,
    "match_shape": match_shape,
    "null_value": lambda: None,
    "read_if_cond": read_if_cond,
    "reshape": np.reshape,
    "shape_of": np.shape,
    "tensor_to_shape": lambda tensor: tuple(tensor.tolist()),
    "tuple_getitem": tuple_getitem,
}
TVM_BUILTINS = {f"vm.builtin.{name}": function for name, function in _FUNCTIONS.items()}
