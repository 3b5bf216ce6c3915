"""ExecuTorch's kernels, computed by torch.

An operator's name in a file is only data: it must be that of a stock kernel before anything is looked up by it.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch._ops import OpOverload

from arm_passes.host import dequantize_per_tensor, quantize_per_tensor
from exir_schema import STOCK_KERNELS, ScalarType
from tosac.build.arrays import Array, to_array, to_tensor

# Takes a kernel call's arguments and gives its results, without writing them to the outputs among the arguments.
_Compute = Callable[..., Sequence[torch.Tensor]]


def torch_dtype(code: int) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, ScalarType(code).dtype_name)
    return dtype


def host_kernel(name: str, static: bool) -> Callable[..., list[Array]] | None:
    """The kernel as the virtual machine calls it, with arrays, of which the last are the outputs.

    Unless the program is `static`, a result may be smaller than its output, and the machine puts it in place.
    """
    compute = _SPECIAL.get(name) or _aten_kernel(name)
    if compute is None:
        return None

    def kernel(*args: object) -> list[Array]:
        results = [to_array(result) for result in compute(*map(_to_torch, args))]
        outs = args[-1] if isinstance(args[-1], tuple) else args[len(args) - len(results) :]
        for result, out in zip(results, outs, strict=True):
            assert isinstance(out, np.ndarray)
            if result.shape == out.shape:
                out[...] = result
            elif static:
                raise ValueError(f"{name} gives the shape {list(result.shape)} where {list(out.shape)} is planned")
        return results

    return kernel


def _to_torch(arg: object) -> object:
    if isinstance(arg, np.ndarray):
        return to_tensor(arg)
    return [_to_torch(item) for item in arg] if isinstance(arg, tuple) else arg


def _aten_kernel(name: str) -> _Compute | None:
    namespace, _, qualified = name.partition("::")
    # Gradient kernels trust their indices, and a program for inference has no use for them.
    if name not in STOCK_KERNELS or namespace != "aten" or "backward" in name:
        return None
    packet, _, overload = qualified.partition(".")
    operator: OpOverload = getattr(getattr(torch.ops.aten, packet), overload or "default")
    parameters = [(p.name, p.is_out, str(p.real_type)) for p in operator._schema.arguments]

    def compute(*args: object) -> list[torch.Tensor]:
        keywords: dict[str, object] = {}
        results: list[torch.Tensor] = []
        for (parameter, is_out, kind), arg in zip(parameters, args, strict=True):
            if is_out:
                assert isinstance(arg, list | torch.Tensor)
                # Torch sizes an empty output itself, and its kernels differ in how they treat a strided one.
                fresh = [out.new_empty(0) for out in (arg if isinstance(arg, list) else [arg])]
                results += fresh
                arg = fresh if isinstance(arg, list) else fresh[0]
            elif "ScalarType" in kind and isinstance(arg, int):
                arg = torch_dtype(arg)
            keywords[parameter] = None if "MemoryFormat" in kind else arg
        operator(**keywords)
        return results

    return compute


def _quantize(
    x: torch.Tensor, scale: float, zero: int, low: int, high: int, dtype: int, _: object
) -> list[torch.Tensor]:
    return [quantize_per_tensor(x, scale, zero, low, high, torch_dtype(dtype))]


def _dequantize(x: torch.Tensor, scale: float, zero: int, low: int, high: int, *_: object) -> list[torch.Tensor]:
    return [dequantize_per_tensor(x, scale, zero, low, high, x.dtype)]


def _cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Casts as a Cortex-M does. PyTorch leaves it to the CPU what becomes of a float that no integer holds."""
    if not x.is_floating_point() or dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return x.to(dtype)
    wide = torch.int64 if dtype == torch.int64 else torch.int32
    limits, exact = torch.iinfo(wide), x.double().nan_to_num(0)
    is_high = exact >= -float(limits.min)
    return exact.masked_fill(is_high, 0).clamp(min=limits.min).to(wide).masked_fill(is_high, limits.max).to(dtype)


def _write_rows(
    x: torch.Tensor, indices: list[torch.Tensor | None], rows: torch.Tensor, accumulate: bool
) -> list[torch.Tensor]:
    """Writes rows in place. Unlike torch's, ExecuTorch's kernel takes one index, and no negative positions."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if accumulate or len(given) != 1:
        raise ValueError("aten::index_put_ takes one index, and does not accumulate")
    x.index_copy_(given[0][0], given[0][1].long(), rows)
    return []


_SPECIAL: dict[str, _Compute] = {
    "aten::index_put_": _write_rows,
    "aten::_to_copy.out": lambda x, _blocking, _format, out: [_cast(x, out.dtype)],
    "quantized_decomposed::quantize_per_tensor.out": _quantize,
    "quantized_decomposed::dequantize_per_tensor.out": _dequantize,
    # An output array already has the strides of its dimension order.
    "dim_order_ops::_to_dim_order_copy.out": lambda x, _blocking, _order, out: [_cast(x, out.dtype)],
    "dim_order_ops::_clone_dim_order.out": lambda x, _blocking, _order, _out: [x],
    "dim_order_ops::_empty_dim_order.out": lambda size, _order, out: [out.new_zeros(size)],
}
