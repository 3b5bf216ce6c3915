"""The shapes and element types of results, worked out without data."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.ir.nodes import Operator, aten, value_of

# The commonest pointwise operators are typed without their meta kernels, and fake quantization has none.
_KEEP_FLOAT32 = {aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.fake_quantize_per_tensor_affine.default}
_KEEP_FLOAT32 |= {getattr(aten, name).default for name in ("clamp", "relu", "hardtanh", "hardswish", "silu")}
_MAX_CACHED_TYPES = 50_000
_inferred: dict[Hashable, object] = {}


@functools.lru_cache(maxsize=4096)
def meta_tensor(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def signature_of(arg: object, by_identity: bool = False) -> Hashable:
    """A key that is equal for arguments of equal types and values. Nodes count by their type, or `by_identity`."""
    if type(arg) is int or arg is None:
        return arg
    if isinstance(arg, Node):
        return arg if by_identity else signature_of(value_of(arg))
    if isinstance(arg, list | tuple):
        return tuple([signature_of(item, by_identity) for item in arg])
    if isinstance(arg, Tensor):
        return arg.shape, arg.dtype
    if isinstance(arg, dict):
        return signature_of(list(arg.items()), by_identity)
    return repr(arg) if isinstance(arg, bool | float) else arg  # 1, 1.0 and True differ; so do 0.0 and -0.0


def map_tensors(value: object, convert: Callable[[Tensor], object]) -> object:
    """`value` with each tensor or node in it converted; a node stands for its type. Sequences become lists."""
    if isinstance(value, Node):
        value = value_of(value)
    if isinstance(value, list | tuple):
        return [map_tensors(item, convert) for item in value]
    if isinstance(value, dict):
        return {key: map_tensors(item, convert) for key, item in value.items()}
    return convert(value) if isinstance(value, Tensor) else value


def type_of(value: object) -> object:
    """`value` with each tensor or node replaced by a contiguous tensor without data."""
    return map_tensors(value, lambda tensor: meta_tensor(tensor.shape, tensor.dtype))


def without_data(arg: object) -> object:
    return torch.device("meta") if isinstance(arg, torch.device) else type_of(arg)


def infer(target: Operator, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    """The type of a call's result. Torch's meta kernels are slow, so each signature is worked out once."""
    key = target, signature_of(args), signature_of(kwargs) if kwargs else None
    value = _inferred.get(key)
    if value is None:
        value = _result_type(target, [without_data(arg) for arg in args], kwargs)
        if len(_inferred) >= _MAX_CACHED_TYPES:
            _inferred.clear()
        _inferred[key] = value
    return value


def _result_type(target: Operator, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if target in _KEEP_FLOAT32 and {tensor.dtype for tensor in tensors} == {torch.float32}:
        return meta_tensor(np.broadcast_shapes(*(tensor.shape for tensor in tensors)), torch.float32)
    return type_of(target(*args, **{name: without_data(arg) for name, arg in kwargs.items()}))
