"""Every kernel that legalization may call, in every element type, gives torch's result in the stock runtime."""

import random
import re
from importlib.resources import files

import pytest
import torch

from arm_passes.errors import ArmPassError
from arm_passes.host import dequantize_per_tensor, legalize_for_host, quantize_per_tensor
from arm_passes.host.kernels import _ACCEPTED_TYPES
from exir_schema import read_program
from tosac_tests.host import program_of, pte_of, run_both

aten = torch.ops.aten
INF, NAN = float("inf"), float("nan")
UNARY = re.findall(
    r"\w+",
    """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh elu erf exp expm1 floor gelu isinf isnan
    leaky_relu log log10 log1p log2 logical_not logit neg prod reciprocal round rsqrt sigmoid sign sin sinh sqrt tan
    tanh trunc view_as_real""",
)
BINARY = (
    *(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.atan2, aten.maximum, aten.minimum),
    *(aten.eq.Tensor, aten.ne.Tensor, aten.lt.Tensor, aten.le.Tensor, aten.gt.Tensor, aten.ge.Tensor),
    *(aten.bitwise_and.Tensor, aten.bitwise_or.Tensor, aten.bitwise_xor.Tensor),
    *(aten.logical_and, aten.logical_or, aten.logical_xor),
)
DIVISIONS = (aten.div.Tensor, aten.remainder.Tensor, aten.fmod.Tensor)


def call(op, *args, **kwargs):
    return (op.default if isinstance(op, torch._ops.OpOverloadPacket) else op), args, kwargs


def kernel_calls(dtype):
    """Calls of ATen operators on seeded tensors of `dtype`, as (operator, arguments, keywords)."""
    generator = torch.Generator().manual_seed(0)

    def index(limit, *shape, kind=torch.int64):
        return torch.randint(limit, shape, generator=generator).to(kind)

    def t(*shape):
        if dtype.is_floating_point or dtype.is_complex:
            return (
                3 * torch.randn(shape, generator=generator, dtype=torch.complex64 if dtype.is_complex else None)
            ).to(dtype)
        return index(2, *shape, kind=dtype) if dtype == torch.bool else (index(23, *shape) - 11).to(dtype)

    def nonzero(*shape):
        values = t(*shape)
        return torch.where(values == 0, torch.ones_like(values), values)

    for name in UNARY:
        yield call(getattr(aten, name), t(3, 9))
    for op in BINARY:
        yield call(op, t(2, 3, 9), t(3, 1))
        yield call(op, t(), t(3, 9))
        yield call(op, t(3, 9), t(3, 9))
    for op in DIVISIONS:
        yield call(op, t(4, 9), nonzero(9))
    for mode in ("floor", "trunc"):
        yield call(aten.div.Tensor_mode, t(4, 9), nonzero(9), rounding_mode=mode)
    for op in (aten.bitwise_left_shift.Tensor, aten.bitwise_right_shift.Tensor):
        yield call(op, t(4, 9), index(4, 9, kind=dtype))
    yield call(aten.fmod.Scalar, t(4, 9), 3)
    yield call(aten.pow.Tensor_Tensor, t(4, 9), index(3, 9, kind=dtype))
    yield call(aten.pow.Tensor_Scalar, t(4, 9), 2)
    yield call(aten.pow.Tensor_Scalar, t(4, 9), 0.5)
    yield call(aten.pow.Scalar, 2, index(5, 9, kind=dtype))
    yield call(aten.gelu, t(4, 9), approximate="tanh")
    yield call(aten.elu, t(4, 9), 1.5, 1.1, 0.7)
    yield call(aten.logit, t(4, 9), 0.1)
    for bounds in [(0, 6), (None, 1), (-0.5, 2.5), (0.0, INF), (-100, 100), (5, 2)]:
        yield call(aten.clamp, t(4, 9), *bounds)
    for other in (torch.bool, torch.int8, torch.int64, torch.float16, torch.float32):
        yield call(aten._to_copy, t(4, 9), dtype=other)
    yield call(aten._to_copy, torch.tensor([3.5, 0.0, 2.25]).half(), dtype=dtype)
    yield call(aten.where.self, index(2, 9, kind=torch.bool), t(4, 1), t())

    for dims in ([1], [0, 2], [0, 1, 2]):
        for op in (aten.amax, aten.amin, aten.any.dims, aten.all.dims, aten.sum.dim_IntList, aten.mean.dim):
            yield call(op, t(2, 3, 4), dims, True)
    for op in (aten.argmax, aten.argmin, aten.max.dim, aten.min.dim, aten.prod.dim_int):
        yield call(op, t(3, 4), 1, True)
    for op in (aten.cumsum, aten.cummin):
        yield call(op, t(3, 4), 1)
    for op in (aten._softmax, aten._log_softmax):
        yield call(op, t(3, 4, 5), 1, False)
        yield call(op, t(3, 4, 5), 2, False)
    yield call(aten.topk, torch.randperm(9, generator=generator).to(dtype), 4)
    yield call(aten.bucketize.Tensor, t(3, 4), torch.tensor([0, 2, 5]).to(dtype))
    yield call(aten.layer_norm, t(3, 4, 6), [6], None, None, 1e-5)
    yield call(aten._cdist_forward, t(3, 4), t(5, 4), 1.0, None)
    yield call(aten._pdist_forward, t(3, 4), 2.0)
    yield call(aten._fft_r2c, t(3, 8), [1], 0, True)
    yield call(aten._fft_r2c, t(6, 5), [0, 1], 1, True)

    yield call(aten.mm, t(3, 4), t(4, 5))
    yield call(aten.bmm, t(2, 3, 4), t(2, 4, 5))
    yield call(aten.addmm, t(5), t(3, 4), t(4, 5))
    yield call(aten.convolution, t(1, 4, 6, 5), t(6, 2, 3, 2), t(6), [2, 1], [1, 0], [1, 2], False, [0, 0], 2)
    yield call(aten.avg_pool2d, t(1, 2, 6, 5), [3, 2], [2, 2], [1, 0], False, True, None)
    yield call(aten.max_pool2d, t(1, 2, 6, 5), [3, 2], [2, 2], [1, 0], [1, 1], False)
    yield call(aten._adaptive_avg_pool2d, t(1, 2, 7, 5), [3, 2])
    yield call(aten.upsample_nearest2d, t(1, 2, 3, 4), [7, 8], None, None)
    for op in (aten.upsample_bilinear2d, aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa):
        for corners in (False, True):
            yield call(op, t(1, 2, 9, 4), [4, 7], corners, None, None)
    for mode in range(3):
        for padding in range(3):
            yield call(aten.grid_sampler_2d, t(1, 2, 4, 5), t(1, 3, 3, 2), mode, padding, mode == padding)

    yield call(aten.permute, t(2, 3, 4), [2, 0, 1])
    yield call(aten.expand, t(2, 1, 4), [2, 3, 4])
    yield call(aten.cat, [t(2, 3), t(2, 1)], 1)
    yield call(aten.slice.Tensor, t(2, 9), 1, 1, 8, 3)
    yield call(aten.slice_scatter, t(2, 9), t(2, 3), 1, 1, 8, 3)
    yield call(aten.flip, t(2, 3, 4), [0, 2])
    yield call(aten.constant_pad_nd, t(2, 3), [1, 2, 0, 1], 1)
    yield call(aten.constant_pad_nd, t(2, 3), [1, 2], 0.0)
    yield call(aten.constant_pad_nd, t(2, 3), [1, 2], -INF)
    yield call(aten.as_strided, t(4, 5), [3, 2], [2, 5], 1)
    yield call(aten.diagonal, t(2, 4, 5), 1, 1, 2)
    yield call(aten.unfold, t(2, 9, 3), 1, 4, 2)
    for kind in (torch.int64, torch.int32):
        yield call(aten.index_select, t(2, 5, 3), 1, index(5, 4, kind=kind))
        yield call(aten.gather, t(2, 5), 1, index(5, 2, 3, kind=kind))
        yield call(aten.index.Tensor, t(2, 5, 3), [None, index(5, 4, kind=kind), index(3, 2, 1, kind=kind) - 3])
        yield call(aten.index_put, t(5, 3), [index(5, 4, kind=kind)], t(4, 3), True)
        yield call(aten.scatter.value, t(2, 5), 1, index(5, 2, 3, kind=kind), 1)
        yield call(aten.scatter.src, t(2, 5), 1, index(5, 2, 1, kind=kind), t(2, 3))
        yield call(aten.scatter_add, t(2, 5), 1, index(5, 2, 3, kind=kind), t(2, 3))
    yield call(aten.index_copy, t(2, 5, 3), 1, torch.tensor([4, 1]), t(2, 2, 3))
    yield call(aten.index_put, t(5, 3), [index(2, 5, 3, kind=torch.bool)], t())
    yield call(aten.masked_scatter, t(2, 5), index(2, 5, kind=torch.bool), t(10))


def window_calls(count):
    """Convolutions, pools and resizes with seeded random geometry."""
    rng = random.Random(0)
    torch.manual_seed(0)

    def pair(low, high):
        return [rng.randint(low, high), rng.randint(low, high)]

    def flag():
        return rng.random() < 0.5

    for _ in range(count):
        groups, (ins, outs), kernel, stride = rng.randint(1, 3), pair(1, 2), pair(1, 4), pair(1, 4)
        x = torch.randn(rng.randint(1, 2), groups * ins, *pair(1, 9))
        bias = torch.randn(groups * outs) if flag() else None
        geometry = stride, pair(0, 3), pair(1, 2)
        yield call(
            aten.convolution, x, torch.randn(groups * outs, ins, *kernel), bias, *geometry, False, [0, 0], groups
        )
        extra = [rng.randrange(step) for step in stride]
        yield call(aten.convolution, x, torch.randn(groups * ins, outs, *kernel), bias, *geometry, True, extra, groups)
        padding = [rng.randint(0, size // 2) for size in kernel]
        yield call(aten.avg_pool2d, x, kernel, stride, padding, flag(), flag(), rng.choice([None, None, 3]))
        yield call(aten.max_pool2d, x, kernel, stride, padding, pair(1, 2), flag())
        yield call(aten._adaptive_avg_pool2d, x, pair(1, 9))
        scales = [rng.choice([0.5, 0.7, 1.0, 1.05, 1.5, 2.0, 2.1, 3.3]) for _ in range(2)]
        size = [int(extent * scale) for extent, scale in zip(x.shape[2:], scales, strict=True)]
        for given in (scales, [None, None], [scales[0], None]):
            yield call(aten.upsample_nearest2d, x, size, *given)
            yield call(aten.upsample_bilinear2d, x, size, flag(), *given)


def edge_calls():
    """Values and shapes at which two implementations of an operator tend to part."""
    torch.manual_seed(0)
    odd = torch.tensor(
        [-INF, -1e30, -88.0, -2.5, -1.0, -0.5, -0.0, 0.0, 1e-30, 0.5, 1.0, 1.5, 2.5, 100.0, 1e30, INF, NAN]
    )
    wide = torch.tensor([-(2**62) - 1, -(2**53) - 1, -(2**24) - 1, -7, -1, 1, 7, 2**24 + 1, 2**53 + 1, 2**62 + 1])
    for name in UNARY:
        yield call(getattr(aten, name), odd[:-1] if name == "sign" else odd)  # the kernel's sign of NaN is NaN
        yield call(getattr(aten, name), torch.tensor(0.3))
    modes = [(aten.div.Tensor_mode, {"rounding_mode": mode}) for mode in ("floor", "trunc")]
    for op, kwargs in [*((op, {}) for op in (*BINARY, *DIVISIONS)), *modes]:
        yield call(op, odd[:, None], odd, **kwargs)
        yield call(op, wide[:, None], wide, **kwargs)
        yield call(op, wide[2:-2, None].int(), wide[2:-2].int(), **kwargs)
        yield call(op, torch.randn(1, 1), torch.randn(1, 1, 1), **kwargs)
        yield call(op, torch.randn(3, 1, 2), torch.randn(1, 4, 1), **kwargs)
        yield call(op, torch.randn(2, 1, 3, 4), torch.randn(2, 5, 3, 4), **kwargs)
        yield call(op, torch.randn(2, 5, 1), torch.randn(2, 5, 3), **kwargs)
        yield call(op, torch.randn(1, 3), torch.randn(2, 5, 3), **kwargs)
        yield call(op, torch.randn(3), torch.tensor([1, 2, 3]), **kwargs)
    yield call(aten.pow.Tensor_Tensor, odd[:, None], odd)
    yield call(aten.pow.Tensor_Tensor, torch.tensor([[3], [-7]]), torch.tensor([0, 1, 17, 18]))
    yield call(aten.pow.Tensor_Tensor, torch.tensor([[2], [-1], [1]]), torch.tensor([-1, -2]))
    for exponent in (-2, -0.5, 0, 0.5, 3):
        yield call(aten.pow.Tensor_Scalar, odd, exponent)
    yield call(aten.pow.Tensor_Scalar, torch.tensor([3, -7]), 17)
    for op in (aten.bitwise_left_shift.Tensor, aten.bitwise_right_shift.Tensor):
        for dtype in (torch.int8, torch.int32, torch.int64):
            yield call(
                op, torch.tensor([[-100], [100]], dtype=dtype), torch.tensor([-1, 7, 8, 31, 32, 63, 64], dtype=dtype)
            )
    yield call(aten.clamp, odd, -1.0, 2.0)
    yield call(aten.clamp, wide, -(2**53) - 2, 2**53 + 2)
    for dtype in (torch.bool, torch.float16):
        yield call(aten._to_copy, odd, dtype=dtype)
    yield call(aten._to_copy, wide, dtype=torch.int32)
    ties = torch.tensor([[1, 3, 3, 1], [2, NAN, 5, NAN], [-INF, -INF, -INF, -INF], [0, -INF, 1, INF]])
    for x, dim in [(ties, 1), (ties, 0), (torch.tensor(2.0), 0), (wide, 0)]:
        for op in (aten.amax, aten.amin, aten.sum.dim_IntList, aten.mean.dim, aten.any.dims, aten.all.dims):
            yield call(op, x, [dim], True)
        for op in (aten.argmax, aten.argmin, aten.max.dim, aten.min.dim, aten._softmax, aten._log_softmax):
            yield call(op, x, dim, False)
        yield call(aten.cumsum, x, dim)
        yield call(aten.cummin, x, dim)
    yield call(aten.max_pool2d, ties[None, None], [1, 2], [1, 2], [0, 0], [1, 1], False)
    yield call(aten.sum.dim_IntList, torch.zeros(2, 0), [1], True)
    yield call(aten.sum.dim_IntList, torch.randn(2, 3), [1], True, dtype=torch.float64)
    yield call(aten.mean.dim, torch.rand(1, 400_000) + 100, [1], True)
    yield call(aten.sum.dim_IntList, torch.rand(400_000, 2) + 100, [0], True)
    yield call(aten.mean.dim, torch.rand(101, 2, 103) + 100, [0, 2], True)
    yield call(aten.layer_norm, torch.randn(3, 64) + 100, [64], None, None, 1e-5)
    yield call(aten.layer_norm, torch.randn(3, 640) + 100, [640], None, None, 1e-5)
    yield call(aten.linear, torch.randn(3), torch.randn(4, 3), None)
    yield call(aten.linear, torch.randn(2, 0), torch.randn(4, 0), torch.randn(4))
    yield call(aten.bmm, torch.randn(2, 3, 0), torch.randn(2, 0, 2))
    yield call(aten.cat, [torch.zeros(2, 0), torch.randn(2, 3)], 1)
    yield call(aten.cat, [torch.ones(2, 1, dtype=torch.int64), torch.randn(2, 3)], 1)
    yield call(aten.constant_pad_nd, torch.randn(3, 4), [-1, 2], 0.5)
    yield call(aten.constant_pad_nd, torch.randn(3, 0), [1, 2], 0.5)
    yield call(aten.expand, torch.tensor(2.0), [2, 3])
    yield call(aten.permute, torch.randn(2, 1, 2, 1, 2, 3, 2, 2), [7, 6, 5, 4, 3, 2, 1, 0])
    yield call(aten.index_select, torch.randn(3, 4), 1, torch.tensor(2))
    yield call(aten.gather, torch.randn(3, 4), 0, torch.tensor([[2, 0]]))
    yield call(aten.index_copy, torch.randn(3, 4), 1, torch.tensor(2), torch.randn(3, 1))
    yield call(
        aten.index_put, torch.randn(3, 4, 2), [torch.tensor([0, -1]), None, torch.tensor([1, 0])], torch.randn(4)
    )
    yield call(aten.index_put, torch.randn(3, 4), [torch.tensor([True, False, True])], torch.randn(4))
    yield call(aten.index_put, torch.randn(3, 4), [torch.tensor([1])], torch.randn(1, 1, 4))
    yield call(aten.index.Tensor, torch.randn(3, 4, 2), [torch.tensor([0, -1]), None, torch.tensor(1)])
    yield call(aten.topk, torch.randn(3, 40), 5, 1, False, True)
    yield call(aten.convolution, torch.randn(1, 2, 5), torch.randn(3, 2, 2), None, [1], [1], [1], False, [0], 1)
    yield call(
        aten.convolution,
        torch.randn(1, 2, 3, 4, 5),
        torch.randn(2, 3, 2, 2, 2),
        None,
        [2] * 3,
        [1] * 3,
        [1] * 3,
        True,
        [0] * 3,
        1,
    )


def check(stock_runtime, calls, tolerance=1e-4):
    """Compares with eager torch wherever that takes the call and gives a finite number. Returns the kernels used."""
    taken, expected = [], []
    for op, args, kwargs in calls:
        try:
            results = op(*args, **kwargs)
        except (RuntimeError, TypeError, IndexError):
            continue
        if isinstance(results, torch.Tensor) and results.numel() == 0:
            continue  # a canonical program has a constant in its place
        taken.append((op, args, kwargs))
        shown = [list(arg.shape) if isinstance(arg, torch.Tensor) else arg for arg in args]
        expected += [(f"{op}{shown}", each) for each in (results if isinstance(results, tuple) else [results])]
    program, inputs = program_of(taken)
    pte = pte_of(program)
    faults = []
    for runtime, (outputs,) in run_both(stock_runtime, pte, [inputs]).items():
        for output, (label, wanted) in zip(outputs, expected, strict=True):
            assert (output.shape, output.dtype) == (wanted.shape, wanted.dtype), f"{runtime}: {label}"
            finite = wanted.isfinite()
            exact = not (wanted.is_floating_point() or wanted.is_complex())
            close = output == wanted if exact else torch.isclose(output, wanted, tolerance, tolerance)
            if not close[finite].all():
                faults.append(f"{runtime}: {label}: {output[finite & ~close][:3]} for {wanted[finite & ~close][:3]}")
    assert not faults, "\n".join(faults)
    return {str(kernel) for kernel in read_program(pte).method().operators}


def is_legal(op, args, kwargs):
    try:
        op(*args, **kwargs)
        legalize_for_host(program_of([(op, args, kwargs)])[0])
    except (RuntimeError, TypeError, IndexError, ArmPassError):
        return False
    return True


INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
RESIZES = (aten.upsample_bilinear2d.default, aten._upsample_bilinear2d_aa.default, aten._upsample_bicubic2d_aa.default)


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, torch.float32, torch.float64], ids=str)
def test_each_kernel_in_each_real_type(stock_runtime, dtype):
    calls = [each for each in kernel_calls(dtype) if dtype != torch.uint8 or each[0] not in RESIZES]
    assert len(check(stock_runtime, calls)) > 70


def test_a_complex_call_is_right_or_refused(stock_runtime):
    used = check(stock_runtime, [each for each in kernel_calls(torch.complex64) if is_legal(*each)])
    assert {"aten::abs.out", "aten::view_as_real_copy.out", "aten::permute_copy.out"} <= used


def test_random_windows(stock_runtime):
    check(stock_runtime, window_calls(40))


def test_edges(stock_runtime):
    check(stock_runtime, edge_calls())


def test_the_table_names_only_kernels_of_the_portable_library():
    listing = (files("executorch") / "kernels/portable/functions.yaml").read_text()
    assert set(_ACCEPTED_TYPES) <= set(re.findall(r"^- (?:op|func): ([\w.]+)", listing, re.MULTILINE))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32], ids=str)
def test_quantizing_gives_the_stock_kernels_bits(stock_runtime, dtype):
    rng, limits, calls = random.Random(0), torch.iinfo(dtype), []
    for scale in [0.5, 1 / 255, 0.1, *(rng.lognormvariate(-4, 3) for _ in range(12))]:
        low, zero_point = limits.min + rng.randint(0, 1), rng.randint(max(limits.min, -128), 127)
        ties = (torch.tensor([rng.randint(-300, 300) * rng.choice([1, 120]) for _ in range(1001)]) + 0.5) * scale
        x = torch.cat([ties, ties.nextafter(torch.tensor(INF)), ties.nextafter(torch.tensor(-INF))])
        arguments = scale, zero_point, low, limits.max, dtype
        calls.append((quantize_per_tensor, (x, *arguments), {}))
        calls.append((dequantize_per_tensor, (quantize_per_tensor(x, *arguments), *arguments), {}))
    check(stock_runtime, calls, tolerance=0)
