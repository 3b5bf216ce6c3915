"""Each kernel of plain C against PyTorch's own, on hard values and under UBSan. Each call is one method."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from arm_passes.host import kernel_for
from arm_passes.host.kernels import _ACCEPTED_TYPES
from exir_firmware import SampleCall, SelfTest, StatusError, write_firmware
from tosac_tests.host_firmware import HostFirmware
from vm_builder import ExecBuilder, OptionalTensors, TensorType, to_program

aten, INF, NAN = torch.ops.aten, math.inf, math.nan
REFUSED = """_fft_r2c _pdist_forward _upsample_bicubic2d_aa _upsample_bilinear2d_aa rand randn topk
    view_as_real_copy"""
GENERATOR = torch.Generator().manual_seed(0)


class Call(NamedTuple):
    op: torch._ops.OpOverload
    args: tuple
    kwargs: dict

    @property
    def inputs(self):
        return [x for x in tree_leaves(self.args) if isinstance(x, torch.Tensor)]

    def results(self):
        return tree_leaves(self.op(*self.args, **self.kwargs))


def call(name, *args, **kwargs):
    packet, _, overload = name.partition(".")
    return Call(getattr(getattr(aten, packet), overload or "default"), args, kwargs)


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=GENERATOR, dtype=dtype)


def ints(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=GENERATOR, dtype=dtype)


def edges(dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return torch.tensor([low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 63, 64, high - 1, high]).to(dtype)


REALS = torch.tensor([NAN, -INF, -1e30, -90, -7.5, -2.5, -1, -0.5, -0.0, 0, 1e-6, 0.1, 0.3, 1, 1.5, 3, 90, 1e30, INF])
FINITE, FLAGS = REALS[3:-2], torch.tensor([False, True])
BYTES, CHARS, WORDS, LONGS = map(edges, (torch.uint8, torch.int8, torch.int32, torch.int64))
CUBE, IMAGE, TIES = noise(3, 4, 5), noise(2, 4, 7, 6), ints(-2, 2, 3, 6, 4).float()
HOLES = TIES.masked_fill(ints(0, 9, 3, 6, 4) == 0, NAN)


def pairs(name, *tensors, **kwargs):
    return [call(name, x[:, None], x, **kwargs) for x in tensors]


def elementwise():
    functions = "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 reciprocal rsqrt sigmoid"
    for name in f"{functions} sin sinh sqrt tan tanh logit".split():
        yield call(name, REALS)
    for name in "abs", "ceil", "floor", "isinf", "isnan", "logical_not", "neg", "round", "sign", "trunc":
        yield from (call(name, x) for x in (REALS, LONGS))
    yield from (call("sqrt", CHARS), call("exp", REALS.double()), call("neg", BYTES), call("abs", WORDS))
    yield from (call("bitwise_not", x) for x in (BYTES, FLAGS))
    yield from (call("gelu", FINITE, approximate=kind) for kind in ("none", "tanh"))
    yield from (call("elu", REALS, 0.5, 2, 3), call("leaky_relu", REALS, 1.5), call("logit", REALS, 0.2))
    yield from (call("clamp", REALS, *bounds) for bounds in ((0, None), (None, -1.5), (2, 1)))
    yield from (call("clamp", LONGS, None, 2**62 + 1), call("clamp", BYTES, 3), call("clamp", CHARS, 0.5, 7))
    yield from (call("pow.Tensor_Scalar", REALS, exponent) for exponent in (2, 0.5, -3, 1.7))
    yield from (call("pow.Tensor_Scalar", WORDS, 5), call("pow.Scalar", 2.0, REALS), call("fmod.Scalar", CHARS, -3))
    for name in "add.Tensor", "mul.Tensor", "maximum", "minimum":
        yield from pairs(name, REALS, LONGS, FLAGS)
    for name in "div.Tensor", "atan2", "logical_and", "logical_or", "logical_xor":
        yield from pairs(name, REALS)
    yield from pairs("sub.Tensor", FINITE, WORDS, BYTES, alpha=3)
    yield from pairs("pow.Tensor_Tensor", REALS, LONGS, CHARS)
    for name in "and", "or", "xor", "left_shift", "right_shift":
        yield from pairs(f"bitwise_{name}.Tensor", BYTES, CHARS, LONGS)
    small = torch.tensor(300)
    for name in "eq", "ne", "lt", "le", "gt", "ge":
        yield from pairs(f"{name}.Tensor", REALS)
    for name in "lt.Tensor", "add.Tensor", "div.Tensor":
        mixed = (BYTES[:, None], CHARS), (CHARS, small), (small / 9, WORDS), (FLAGS, small), (FINITE, LONGS[:, None])
        yield from (call(name, *each) for each in mixed)
    for x, y in (FINITE, FINITE), (FINITE.double(), FINITE), (LONGS[1:], LONGS[LONGS != 0]), (CHARS, BYTES[6:]):
        yield from (call("div.Tensor_mode", x[:, None], y, rounding_mode=mode) for mode in ("floor", "trunc"))
        yield from (call(name, x[:, None], y) for name in ("remainder.Tensor", "fmod.Tensor"))
    yield call("where.self", FLAGS[:, None], REALS[:17], WORDS)


def movement():
    yield from (call("constant_pad_nd", CUBE, [2, -1, -3, 4], -INF), call("constant_pad_nd", FLAGS, [1, 1], 2))
    yield from (call("constant_pad_nd", LONGS, [0, 1], -(2**63)), call("constant_pad_nd", CUBE[:0], [0] * 5 + [2]))
    yield from (call("flip", CUBE, axes) for axes in ([0], [-1, 1], [0, 1, 2]))
    yield from (call("diagonal_copy", CUBE, *rest) for rest in ((), (2, 0, -1), (-1, -1, 1), (9,)))
    yield from (call("unfold_copy", CUBE, -2, 2, 2), call("unfold_copy", noise(), 0, 1, 1), call("flip", noise(), [0]))
    yield from (call("as_strided_copy", CUBE, [3, 2, 4], [2, 0, 3], 1), call("expand_copy", CUBE[:, :1], [2, 3, 4, 5]))
    yield from (call("cat", [CHARS, REALS[:0], REALS]), call("permute_copy", CUBE, [2, 0, 1]))
    yield from (
        call("slice_copy.Tensor", CUBE, 2, -4, None, 2),
        call("slice_scatter", CUBE, noise(3, 2, 5), 1, 1, 4, 2),
    )
    yield from (call("arange", 5), call("arange", 3.5), call("scalar_tensor", NAN))
    yield call("_to_copy", REALS, dtype=torch.bool)
    halves = torch.arange(-(2**15), 2**15, 7).short().view(torch.float16)
    ties = (halves.float() + (halves.view(torch.int16) + 1).view(torch.float16).float()) / 2
    yield call("_to_copy", halves, dtype=torch.float32)
    yield from (call("_to_copy", x, dtype=torch.float16) for x in (REALS, ties, ties * 1.0001, WORDS))


def indexing():
    rows, columns, mask = ints(-3, 3, 2, 1), ints(-4, 4, 3, dtype=torch.int32), CUBE > 0
    for indices in [rows], [None, rows, columns], [rows, None, columns], [None, None, torch.tensor(-1)]:
        yield call("index.Tensor", CUBE, indices)
        picked = aten.index(CUBE, indices).shape
        yield call("index_put", CUBE, indices, noise(*picked), True)
        yield call("index_put", CUBE.long(), indices, ints(0, 9, 1, picked[-1]) if len(picked) > 1 else rows[0])
    yield call("index.Tensor", IMAGE, [None, rows, None, columns])
    yield from (call("index_put", CUBE, [mask], values) for values in (noise(), noise(int(mask.sum()))))
    yield call("index_put", CUBE, [None, mask[0, :, 0]], noise(3, int(mask[0, :, 0].sum()), 1), True)
    yield from (call("masked_scatter", CUBE, mask[0], IMAGE), call("index_select", CUBE, -1, ints(0, 5, 7)))
    yield from (call("index_select", CUBE, 1, torch.tensor(2)), call("index_select", noise(), 0, torch.tensor([0])))
    for axis in 0, -1:
        index = ints(0, 3, 2, 3, 4)
        yield from (call("gather", CUBE, axis, index), call("scatter.value", CUBE, axis, index, 2))
        yield from (call(name, CUBE, axis, index, noise(4, 4, 4)) for name in ("scatter.src", "scatter_add"))
    yield from (call("scatter_add", LONGS, 0, ints(0, 2, 17), LONGS), call("gather", noise(), 0, torch.tensor(0)))
    yield from (call("bucketize.Tensor", REALS, FINITE, right=right) for right in (False, True))
    yield call("bucketize.Tensor", CHARS, FINITE, out_int32=True)


def reductions():
    for axes in [1], [0, -1], []:
        yield from (call(name, HOLES, axes) for name in ("amax", "amin"))
        yield from (call(name, CUBE, axes, True) for name in ("sum.dim_IntList", "mean.dim"))
        yield call("any.dims", CUBE > 1, axes)
    yield from (call("sum.dim_IntList", x, [0]) for x in (LONGS[-3:], CHARS, FLAGS, CUBE[:0], noise()))
    yield from (call("amax", LONGS[:2]), call("amin", FLAGS), call("any.dims", BYTES), call("mean.dim", CUBE[:0], [0]))
    yield from (call("prod", LONGS[-4:]), call("prod.dim_int", CUBE, 1), call("cumsum", CUBE, 1))
    yield from (call("cumsum", x, 0) for x in (LONGS, FLAGS, CUBE[:1]))
    for name in "argmax", "argmin", "max.dim", "min.dim", "cummin":
        yield from (call(name, x, axis) for x, axis in ((HOLES, 1), (TIES.byte(), -1), (noise(), 0)))
    yield call("argmax", TIES)
    masked = (CUBE * 50).masked_fill(CUBE > 0, -INF)
    yield from (call(name, masked, axis, False) for name in ("_softmax", "_log_softmax") for axis in (0, 2))
    yield call("native_layer_norm", CUBE + 3, [4, 5], noise(4, 5), noise(4, 5), 1e-3)
    yield call("native_layer_norm", CUBE.double(), [5], None, None, 1e-5)


def products():
    yield from (call("mm", LONGS[:, None], LONGS[None]), call("mm", noise(3, 0), noise(0, 2)))
    yield from (call("bmm", CUBE, noise(3, 5, 2)), call("addmm", noise(3), CUBE[0], noise(5, 3), beta=0.5, alpha=-2))
    yield call("addmm", torch.tensor(NAN), CUBE[0], noise(5, 3), beta=0)
    yield from (call("_cdist_forward", TIES, TIES[:1, 1:], p, None) for p in (0, 1, 2, 1.5, INF))


def windows():
    yield call("convolution", IMAGE, noise(6, 2, 3, 2), noise(6), [2, 1], [1, 2], [1, 3], False, [0, 0], 2)
    yield call("convolution", IMAGE, noise(4, 3, 3, 2), noise(6), [2, 3], [1, 2], [2, 1], True, [1, 2], 2)
    yield call("convolution", ints(-9, 9, 1, 2, 8), ints(-9, 9, 3, 2, 3), None, [2], [1], [1], False, [0], 1)
    yield call("convolution", IMAGE[None], noise(2, 1, 2, 2, 2), None, [2], [1], [1], True, [0], 1)
    for options in ([2],), ([3, 2], [2], [1], True), ([3], [2], [1], True, False), ([2, 3], [], [0], True, True, 5):
        yield call("avg_pool2d", IMAGE, *options)
    yield call("avg_pool2d", ints(-99, 99, 2, 5, 5), [3], [1], [1])
    for x in HOLES, TIES.int(), torch.full((1, 3, 3), -INF):
        yield call("max_pool2d_with_indices", x, [2, 3], [2, 1], [1], [2, 1], True)
    yield from (call("_adaptive_avg_pool2d", IMAGE, size) for size in ([3, 4], [9, 1]))
    for mode, padding, aligns in itertools.product((0, 1), (0, 1, 2), (False, True)):
        yield call(
            "grid_sampler_2d", IMAGE[..., : 1 + 5 * (mode < 1)] / 4, 1.5 * noise(2, 5, 9, 2), mode, padding, aligns
        )
    for size, factors in ([11, 4], None), ([1, 6], None), (None, [1.7, 0.6]):
        yield call("upsample_nearest2d.vec", IMAGE, size, factors)
        yield from (call("upsample_bilinear2d.vec", IMAGE, size, aligns, factors) for aligns in (False, True))


def failing():
    """Calls that succeed until their second input is replaced with each of some values."""
    index = torch.tensor([1, 2])
    for name in "remainder.Tensor", "fmod.Tensor":
        yield call(name, index, index), [0], "divided by zero"
    yield call("div.Tensor_mode", index, index, rounding_mode="trunc"), [0], "divided by zero"
    yield call("index.Tensor", CUBE, [None, index]), [4, -5, -(2**63)], "index"
    yield call("index_put", REALS, [index], noise(2), True), [19, -20, 2**32], "index"
    yield call("gather", REALS, 0, index), [19, -1], "index"
    yield call("scatter_add", REALS, 0, index, REALS), [19, -1], "index"
    yield call("masked_scatter", noise(2), FLAGS, noise(1)), [True], "index"
    yield call("index_put", noise(4), [FLAGS.repeat(2)], noise(2)), [True, False], "index"


FAMILIES = {
    family.__name__: list(family()) for family in (elementwise, movement, indexing, reductions, products, windows)
}
FAILING = list(failing())
CALLS = {
    f"{family}{number}": each
    for family, calls in {**FAMILIES, "failing": [each for each, _, _ in FAILING]}.items()
    for number, each in enumerate(calls)
}


def type_of(x):
    return TensorType(x.shape, x.numpy().dtype)


def emit(builder, each, registers):
    def operand(kind, value):
        if isinstance(value, list):
            items = [operand("", item) for item in value]
            return OptionalTensors(items) if kind == "List[Optional[Tensor]]" else items
        return next(registers) if isinstance(value, torch.Tensor) else value

    kernel = kernel_for(each.op)
    bound = zip(kernel.parameters, kernel.bind(each).values(), strict=True)
    arguments = [operand(str(parameter.type), value) for parameter, value in bound]
    builder.emit_return(builder.emit_kernel(kernel.name, arguments, list(map(type_of, each.results()))))


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    builder, folder = ExecBuilder(), tmp_path_factory.mktemp("kernels")
    for name, each in CALLS.items():
        with builder.method(name, list(map(type_of, each.inputs))) as registers:
            emit(builder, each, iter(registers))
    name, first = next(iter(CALLS.items()))
    self_test = SelfTest([SampleCall(first.inputs, first.results(), name)])
    write_firmware(to_program(builder.get()), folder, "none", self_test=self_test)
    return HostFirmware(folder, ["-O0", "-fsanitize=undefined,float-cast-overflow"])


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_give_pytorchs_integers_and_its_floats_to_rounding(family, firmware, capfd):
    wrong = []
    for number, each in enumerate(FAMILIES[family]):
        precision = 1e-12 if each.results()[0].dtype == torch.float64 else 2e-6
        try:
            for got, wanted in zip(firmware.run(each.inputs, f"{family}{number}"), each.results(), strict=True):
                allowed = precision * (wanted.is_floating_point() and each.op is not aten._to_copy.default)
                torch.testing.assert_close(got, wanted, rtol=allowed, atol=allowed, equal_nan=True)
        except AssertionError as error:
            wrong.append(f"{each.op} on {[x.dtype for x in each.inputs]}, number {number}: {error}")
    assert not wrong, "\n".join(wrong)
    assert "runtime error" not in capfd.readouterr().err


def test_what_pytorch_refuses_is_an_error(firmware):
    for number, (each, values, reason) in enumerate(FAILING):
        first, second, *rest = (x.clone() for x in each.inputs)
        firmware.run([first, second, *rest], f"failing{number}")
        for value in values:
            with pytest.raises(StatusError, match=reason):
                firmware.run([first, second.fill_(value), *rest], f"failing{number}")


def test_every_kernel_that_tosac_emits_is_tested_or_known_to_be_refused():
    tested = {kernel_for(each.op).name.removeprefix("aten::") for each in CALLS.values()}
    assert sorted(name.split(".")[0] for name in _ACCEPTED_TYPES.keys() - tested) == REFUSED.split()


def test_the_self_test_takes_either_zero_from_a_maximum(tmp_path):
    builder, zeros = ExecBuilder(), np.float32([0.0, -0.0])
    with builder.method("forward", [TensorType((2,), "float32")] * 2) as registers:
        builder.emit_return(builder.emit_kernel("aten::maximum.out", registers, [TensorType((2,), "float32")]))
    calls = [SampleCall([zeros, -zeros], [wanted]) for wanted in (zeros, -zeros)]
    write_firmware(to_program(builder.get()), tmp_path, "none", self_test=SelfTest(calls))
    HostFirmware(tmp_path).call("self_test")
