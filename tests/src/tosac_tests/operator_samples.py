"""Small seeded models that cover the supported operators and their argument forms.

`SAMPLES` maps a name, which starts with the operator's, to a function that gives a fresh module and its inputs.
Inputs lie in each function's domain.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Sample = tuple[nn.Module, tuple[Tensor, ...]]
Input = tuple[int, ...] | Callable[[], Tensor]
"""The shape of a tensor of normal noise, or a function that makes a tensor."""

SAMPLES: dict[str, Callable[[], Sample]] = {}
DRAWS: dict[str, Callable[[], tuple[Tensor, ...]]] = {}
"""For each sample, a function that draws further inputs."""


class Function(nn.Module):
    """A module that calls `body(*inputs)`."""

    def __init__(self, body: Callable[..., object]) -> None:
        super().__init__()
        self.body = body

    def forward(self, *inputs: object) -> object:
        return self.body(*inputs)


def _layer(name: str, make: Callable[[], nn.Module], *inputs: Input) -> None:
    def build() -> Sample:
        torch.manual_seed(0)
        module = make().eval()
        for key, tensor in module.state_dict().items():  # fresh norms would be the identity
            if tensor.is_floating_point() and bool((tensor == tensor.flatten()[0]).all()):
                tensor.uniform_(*((-0.5, 0.5) if key.endswith(("bias", "mean")) else (0.5, 1.5)))
        return module, DRAWS[name]()

    assert name not in SAMPLES, name
    SAMPLES[name] = build
    DRAWS[name] = lambda: tuple(torch.randn(x) if isinstance(x, tuple) else x() for x in inputs)


def _op(name: str, body: Callable[..., object], *inputs: Input) -> None:
    _layer(name, lambda: Function(body), *inputs)


def _uniform(low: float, high: float, shape: tuple[int, ...] = (3, 40)) -> Input:
    return lambda: torch.empty(shape).uniform_(low, high)


def _ints(low: int, high: int, shape: tuple[int, ...] = (3, 8), dtype: torch.dtype = torch.int32) -> Input:
    return lambda: torch.randint(low, high, shape, dtype=dtype)


def _bools(*shape: int) -> Input:
    return lambda: torch.rand(shape) > 0.5


def _values(*values: int) -> Input:
    return lambda: torch.tensor(values)


def _wave(*shape: int) -> Tensor:
    """A constant that varies, for use inside a model."""
    return (torch.arange(math.prod(shape)) * 1.7).sin().reshape(shape)


ROWS, CUBE, SEQUENCE, IMAGE, VOLUME = (3, 8), (2, 3, 4), (2, 4, 11), (1, 4, 9, 10), (1, 4, 5, 6, 7)
INDICES = _ints(0, 4, (2, 3), torch.int64)

# Convolution and products
_layer("conv1d", lambda: nn.Conv1d(4, 6, 3, 2, 1), SEQUENCE)
_layer("conv1d_dilated_groups", lambda: nn.Conv1d(4, 6, 3, dilation=2, groups=2, bias=False), SEQUENCE)
_layer("conv1d_circular", lambda: nn.Conv1d(4, 6, 3, padding=2, padding_mode="circular"), SEQUENCE)
_layer("conv1d_batch_norm_relu", lambda: nn.Sequential(nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), nn.ReLU()), SEQUENCE)
_layer("conv2d", lambda: nn.Conv2d(4, 6, 3, padding=1), IMAGE)
_layer("conv2d_strided_batch", lambda: nn.Conv2d(3, 5, (3, 2), (2, 3), (1, 0)), (2, 3, 10, 9))
_layer("conv2d_large_stride", lambda: nn.Conv2d(3, 8, 4, 4), (1, 3, 12, 16))
_layer("conv2d_dilated", lambda: nn.Conv2d(4, 6, 3, padding=2, dilation=(2, 3)), IMAGE)
_layer("conv2d_groups", lambda: nn.Conv2d(4, 6, 3, groups=2), IMAGE)
_layer("conv2d_depthwise", lambda: nn.Conv2d(4, 4, 3, 2, 1, groups=4), IMAGE)
_layer("conv2d_depth_multiplier", lambda: nn.Conv2d(4, 8, 3, groups=4), IMAGE)
_layer("conv2d_same_even", lambda: nn.Conv2d(4, 6, (2, 4), padding="same"), IMAGE)
_layer("conv2d_valid_unbatched", lambda: nn.Conv2d(4, 6, 3, padding="valid"), IMAGE[1:])
_layer("conv2d_reflect", lambda: nn.Conv2d(4, 6, 3, padding=(2, 1), padding_mode="reflect"), IMAGE)
_layer("conv2d_replicate", lambda: nn.Conv2d(4, 6, 3, padding=2, padding_mode="replicate"), IMAGE)
_layer("conv2d_batch_norm", lambda: nn.Sequential(nn.Conv2d(4, 6, 3, bias=False), nn.BatchNorm2d(6)), IMAGE)
_layer("conv2d_channels_last", lambda: nn.Conv2d(4, 6, 1), lambda: torch.randn(1, 5, 6, 4).permute(0, 3, 1, 2))
_op("conv2d_weight_input", F.conv2d, IMAGE, (2, 4, 3, 3), (2,))
_layer("conv3d", lambda: nn.Conv3d(4, 3, (3, 2, 3), padding=1), VOLUME)
_layer("conv3d_strided_groups", lambda: nn.Conv3d(4, 6, 2, (2, 1, 2), (1, 0, 1), (2, 1, 1), 2), (2, 4, 6, 5, 5))
_layer("conv3d_batch_norm", lambda: nn.Sequential(nn.Conv3d(4, 3, 2), nn.BatchNorm3d(3)), VOLUME)
_layer("conv_transpose1d", lambda: nn.ConvTranspose1d(4, 3, 4, 2, 1), SEQUENCE)
_layer("conv_transpose2d", lambda: nn.ConvTranspose2d(4, 3, 3, 2, 1, output_padding=1), IMAGE)
_layer("conv_transpose2d_dilated", lambda: nn.ConvTranspose2d(4, 3, 3, (1, 2), dilation=2), IMAGE)
_layer(
    "conv_transpose2d_groups_batch_norm",
    lambda: nn.Sequential(nn.ConvTranspose2d(4, 6, 2, 2, groups=2), nn.BatchNorm2d(6)),
    IMAGE,
)
_layer("conv_transpose3d", lambda: nn.ConvTranspose3d(4, 2, 3, 2, 1, 1, groups=2), (1, 4, 3, 4, 3))
_layer("linear", lambda: nn.Linear(8, 5), ROWS)
_layer("linear_rank1", lambda: nn.Linear(8, 5, bias=False), (8,))
_layer("linear_rank5", lambda: nn.Linear(7, 5), VOLUME)
_layer("linear_batch_norm", lambda: nn.Sequential(nn.Linear(8, 5), nn.BatchNorm1d(5)), ROWS)
_layer("linear_batch_norm_other_axis", lambda: nn.Sequential(nn.Linear(11, 4), nn.BatchNorm1d(4)), SEQUENCE)
_op("linear_weight_input", F.linear, ROWS, (5, 8), (5,))
_op("addmm", lambda c, x, y: torch.addmm(c, x, y, beta=0.5, alpha=2), (5,), ROWS, (8, 5))
_op("addmm_constant", lambda x: torch.addmm(_wave(5), x, _wave(8, 5)), ROWS)
_op("mm", torch.mm, ROWS, (8, 5))
_op("mm_constant_left", lambda x: _wave(5, 3) @ x, ROWS)
_op("bmm", torch.bmm, CUBE, (2, 4, 5))
_op("bmm_constant", lambda x: torch.bmm(x, _wave(2, 4, 5)), CUBE)
_op("baddbmm", lambda c, x, y: torch.baddbmm(c, x, y, beta=-1, alpha=0.5), (3, 1), CUBE, (2, 4, 5))
_op("matmul_broadcast", torch.matmul, (2, 1, 3, 4), (3, 4, 5))
_op("matmul_matrix", torch.matmul, CUBE, (4, 5))
_op("matmul_vector_left", torch.matmul, (3,), CUBE)
_op("mv", torch.mv, ROWS, (8,))
_op("dot", torch.dot, _uniform(0, 1, (16,)), _uniform(0, 1, (16,)))
_op("einsum", lambda x, y: torch.einsum("bhid,bjd->bihj", x, y), (2, 3, 4, 5), (2, 6, 5))
_op("einsum_outer", lambda x, y: torch.einsum("i,j->ij", x, y), (4,), (5,))
_op("einsum_three", lambda x, y: torch.einsum("...i,ij,jk", x, _wave(4, 5), y), CUBE, (5, 2))
_op("einsum_diagonal", lambda x: torch.einsum("bii->bi", x), (2, 4, 4))
QKV = ((1, 2, 6, 8),) * 3
_attend = F.scaled_dot_product_attention
_op("scaled_dot_product_attention", _attend, *QKV)
_op("scaled_dot_product_attention_causal", partial(_attend, is_causal=True, scale=0.2), *QKV)
_op("scaled_dot_product_attention_bool_mask", _attend, *QKV, lambda: torch.ones(6, 6).tril(-1).bool())
_op("scaled_dot_product_attention_float_mask", _attend, *QKV, (1, 1, 6, 6))
_op("scaled_dot_product_attention_grouped", partial(_attend, enable_gqa=True), (1, 4, 3, 8), *QKV[1:])

# Recurrent
STEPS = (2, 3, 5)
_layer("lstm", lambda: nn.LSTM(5, 6, batch_first=True), STEPS)
_layer("lstm_deep_bidirectional", lambda: nn.LSTM(5, 4, 2, bidirectional=True), STEPS)
_layer("lstm_projected_no_bias", lambda: nn.LSTM(5, 6, bias=False, proj_size=3), (STEPS[0], 12, STEPS[2]))
_layer("lstm_unbatched", lambda: nn.LSTM(5, 6), STEPS[1:])
_layer("gru", lambda: nn.GRU(5, 6), STEPS, (1, 3, 6))
_layer("gru_deep_bidirectional", lambda: nn.GRU(5, 4, 2, batch_first=True, bidirectional=True), STEPS)
_layer("rnn_tanh", lambda: nn.RNN(5, 6, 2), STEPS)
_layer("rnn_relu", lambda: nn.RNN(5, 6, nonlinearity="relu", bidirectional=True), STEPS)
_layer("lstm_cell", lambda: nn.LSTMCell(8, 6), ROWS)
_layer("gru_cell", lambda: nn.GRUCell(8, 6), ROWS, (3, 6))
_layer("rnn_tanh_cell", lambda: nn.RNNCell(8, 6, bias=False), ROWS, (3, 6))
_layer("rnn_relu_cell", lambda: nn.RNNCell(8, 6, nonlinearity="relu"), ROWS, (3, 6))

# Pooling and resizing
_op("avg_pool1d", lambda x: F.avg_pool1d(x, 3, 2, 1), SEQUENCE)
_op("avg_pool2d", lambda x: F.avg_pool2d(x, 2), IMAGE)
_op("avg_pool2d_padded", lambda x: F.avg_pool2d(x, 3, 2, 1), IMAGE)
_op("avg_pool2d_padding_not_counted", lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), IMAGE)
_op("avg_pool2d_ceil_mode", lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE)
_op("avg_pool2d_divisor_unbatched", lambda x: F.avg_pool2d(x, (2, 3), divisor_override=4), IMAGE[1:])
_op("avg_pool2d_large_stride", lambda x: F.avg_pool2d(x, 4, 5), IMAGE)
_op("avg_pool3d", lambda x: F.avg_pool3d(x, 3, 2, 1), VOLUME)
_op("adaptive_avg_pool1d", lambda x: F.adaptive_avg_pool1d(x, 4), SEQUENCE)
_op("adaptive_avg_pool2d_global", lambda x: F.adaptive_avg_pool2d(x, 1), IMAGE)
_op("adaptive_avg_pool2d_even", lambda x: F.adaptive_avg_pool2d(x, (3, 5)), IMAGE)
_op("adaptive_avg_pool2d_uneven", lambda x: F.adaptive_avg_pool2d(x, (4, 4)), IMAGE)
_op("adaptive_avg_pool2d_larger", lambda x: F.adaptive_avg_pool2d(x, (5, None)), (1, 2, 3, 4))
_op("adaptive_max_pool2d", lambda x: F.adaptive_max_pool2d(x, (3, 2)), IMAGE)
_op("adaptive_max_pool2d_uneven", lambda x: F.adaptive_max_pool2d(x, (4, 1)), IMAGE)
_op("max_pool1d", lambda x: F.max_pool1d(x, 3, 2, 1), SEQUENCE)
_op("max_pool2d", lambda x: F.max_pool2d(x, 3, 2, 1), IMAGE)
_op("max_pool2d_ceil_mode", lambda x: F.max_pool2d(x, (2, 3), ceil_mode=True), IMAGE)
_op("max_pool2d_dilated", lambda x: F.max_pool2d(x, 2, 1, 1, dilation=2), IMAGE)
_op("max_pool2d_large_stride", lambda x: F.max_pool2d(x, 4), IMAGE)
_op("max_pool3d", lambda x: F.max_pool3d(x, 2, ceil_mode=True), VOLUME)
_op("upsample_nearest1d", lambda x: F.interpolate(x, scale_factor=2), SEQUENCE)
_op("upsample_nearest2d", lambda x: F.interpolate(x, scale_factor=2), IMAGE)
_op("upsample_nearest2d_size", lambda x: F.interpolate(x, (14, 7)), IMAGE)
_op("upsample_nearest2d_fraction", lambda x: F.interpolate(x, scale_factor=1.5), IMAGE)
_op("upsample_nearest_exact2d", lambda x: F.interpolate(x, (13, 4), mode="nearest-exact"), IMAGE)
_op("upsample_linear1d", lambda x: F.interpolate(x, 17, mode="linear"), SEQUENCE)
_op("upsample_bilinear2d", lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), IMAGE)
_op("upsample_bilinear2d_corners", lambda x: F.interpolate(x, (17, 13), mode="bilinear", align_corners=True), IMAGE)
_op("upsample_bilinear2d_down", lambda x: F.interpolate(x, (4, 7), mode="bilinear"), IMAGE)
_op("upsample_bilinear2d_fraction", lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"), IMAGE)
_op("upsample_bicubic2d", lambda x: F.interpolate(x, scale_factor=(1.5, 2), mode="bicubic"), IMAGE)

# Normalization
_layer("batch_norm", lambda: nn.BatchNorm2d(4), IMAGE)
_layer("batch_norm_no_affine", lambda: nn.BatchNorm1d(8, affine=False), ROWS)
_layer("batch_norm_no_history", lambda: nn.BatchNorm1d(4, track_running_stats=False), SEQUENCE)
_layer("group_norm", lambda: nn.GroupNorm(2, 4), IMAGE)
_layer("group_norm_one_group", lambda: nn.GroupNorm(1, 4), SEQUENCE)
_layer("instance_norm", lambda: nn.InstanceNorm2d(4, affine=True), IMAGE)
_layer("instance_norm_history", lambda: nn.InstanceNorm1d(4, track_running_stats=True), SEQUENCE)
_layer("layer_norm", lambda: nn.LayerNorm(11), SEQUENCE)
_layer("layer_norm_two_axes", lambda: nn.LayerNorm([9, 10], eps=1e-3), IMAGE)
_layer("layer_norm_no_affine", lambda: nn.LayerNorm(8, elementwise_affine=False), ROWS)
_op(
    "layer_norm_by_hand",
    lambda x: (x - x.mean(1, True)) / (x.var(1, unbiased=False, keepdim=True) + 1e-5).sqrt(),
    (1, 16, 3, 4),
)
_layer("rms_norm", lambda: nn.RMSNorm(11), SEQUENCE)
_op("rms_norm_by_hand", lambda x: x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt(), SEQUENCE)
_op("softmax", lambda x: x.softmax(-1), SEQUENCE)
_op("softmax_channels", lambda x: x.softmax(1), IMAGE)
_op("softmax_first_axis", lambda x: x.softmax(0), ROWS)
_op("log_softmax", lambda x: x.log_softmax(1), SEQUENCE)
_op("linalg_vector_norm", lambda x: torch.linalg.vector_norm(x, dim=-1), SEQUENCE)
_op("linalg_vector_norm_l1", lambda x: torch.linalg.vector_norm(x, 1, (0, 2), keepdim=True), SEQUENCE)
_op("linalg_vector_norm_inf", lambda x: torch.linalg.vector_norm(x, math.inf), ROWS)
_op("linalg_vector_norm_normalize", F.normalize, ROWS)
_op("linalg_vector_norm_cosine_similarity", F.cosine_similarity, ROWS, ROWS)

# Functions of one tensor
WIDE, POSITIVE, UNIT = _uniform(-4, 4), _uniform(0.25, 4), _uniform(-0.95, 0.95)
for _name in ("relu", "relu6", "hardtanh", "leaky_relu", "elu", "celu", "selu", "gelu", "silu", "mish", "softplus"):
    _op(_name, getattr(F, _name), _uniform(-7, 7))
for _name in ("hardsigmoid", "hardswish", "glu", "logsigmoid"):
    _op(_name, getattr(F, _name), WIDE)
for _name in ("sigmoid", "tanh", "neg", "abs", "sign", "square", "ceil", "floor", "round", "trunc", "exp", "expm1"):
    _op(_name, getattr(torch, _name), WIDE)
for _name in ("erf", "sin", "cos", "atan", "sinh", "cosh", "asinh"):
    _op(_name, getattr(torch, _name), WIDE)
for _name in ("reciprocal", "sqrt", "rsqrt", "log", "log2", "log10", "log1p"):
    _op(_name, getattr(torch, _name), POSITIVE)
for _name in ("erfinv", "tan", "asin", "acos", "atanh"):
    _op(_name, getattr(torch, _name), UNIT)
_op("acosh", torch.acosh, _uniform(1.05, 6))
_op("logit", torch.logit, _uniform(0.05, 0.95))
_op("logit_eps", lambda x: x.logit(0.1), _uniform(0, 1))
_op("relu_in_place", lambda x: (x + 1).relu_(), WIDE)
_op("hardtanh_bounds", lambda x: F.hardtanh(x, -0.5, 2), WIDE)
_op("clamp", lambda x: x.clamp(-1, 2.5), WIDE)
_op("clamp_tensors", torch.clamp, ROWS, _uniform(-1, 0, (8,)), _uniform(0, 1, (3, 1)))
_op("clamp_int32", lambda x: x.clamp(-3, 4), _ints(-9, 9))
_op("clamp_min", lambda x: x.clamp_min(0.5), WIDE)
_op("clamp_max", lambda x: x.clamp_max(-0.5), WIDE)
_op("leaky_relu_steep", lambda x: F.leaky_relu(x, 1.5), WIDE)
_layer("prelu", nn.PReLU, IMAGE)
_layer("prelu_channels", lambda: nn.PReLU(4), IMAGE)
_op("elu_alpha", lambda x: F.elu(x, 0.5), WIDE)
_op("celu_alpha", lambda x: F.celu(x, 2.0), WIDE)
_op("gelu_tanh", lambda x: F.gelu(x, approximate="tanh"), WIDE)
_op("glu_channels", lambda x: F.glu(x, 1), IMAGE)
_op("softplus_beta", lambda x: F.softplus(x, 2, 5), WIDE)
_layer("dropout", lambda: nn.Sequential(nn.Dropout(), nn.Tanh(), nn.Dropout2d()), IMAGE)
_op("abs_int32", lambda x: (x.abs(), -x, x.sign()), _ints(-9, 9))
_op("sqrt_int32", torch.sqrt, _ints(0, 50))

# Arithmetic
for _name in ("add", "sub", "mul", "maximum", "minimum"):
    _op(_name, getattr(torch, _name), ROWS, ROWS)
    _op(f"{_name}_broadcast", getattr(torch, _name), (2, 1, 4), (3, 1))
    _op(f"{_name}_int32", getattr(torch, _name), _ints(-99, 99), _ints(-99, 99, (8,)))
_op("add_scalar", lambda x: 2 + x, ROWS)
_op("add_alpha", lambda x, y: torch.add(x, y, alpha=-1.5), ROWS, ROWS)
_op("add_rank0", torch.add, (), ())
_op("add_rank6", torch.add, (2, 1, 3, 2, 1, 4), (2, 3, 1, 2, 4))
_op("add_int64", lambda x: x + 5_000_000_000, _ints(-9, 9, dtype=torch.int64))
_op("add_mixed_types", torch.add, ROWS, _ints(-3, 3))
_op("add_non_contiguous", torch.add, lambda: torch.randn(8, 3).t(), lambda: torch.randn(3, 16)[:, ::2])
_op("sub_scalar_alpha", lambda x: torch.sub(x, 0.25, alpha=3), ROWS)
_op("rsub", lambda x: 1 - x, ROWS)
_op("rsub_tensor", lambda x, y: torch.rsub(x, y, alpha=2), ROWS, ROWS)
_op("mul_scalar", lambda x: -0.3 * x, ROWS)
_op("mul_constant", lambda x: x * _wave(4, 1, 1), IMAGE)
_op("fft_rfft", lambda x: torch.view_as_real(torch.fft.rfft(x)), (3, 16))
_op("fft_irfft", lambda x: torch.fft.irfft(torch.view_as_complex(x)), (3, 9, 2))
_op(
    "stft", lambda x: torch.view_as_real(torch.stft(x, 16, 8, window=torch.hann_window(16), return_complex=True)), (64,)
)
_op(
    "mul_complex_rotation",
    lambda x: torch.view_as_real(torch.view_as_complex(x) * torch.polar(torch.ones(3), _wave(3))),
    (4, 3, 2),
)
_op("mul_bool", torch.mul, ROWS, _bools(8))
_op("div", torch.div, WIDE, _uniform(1, 3))
_op("div_scalar", lambda x: x / 3, ROWS)
_op("div_scalar_left", lambda x: 2 / x, POSITIVE)
_op("div_int32", torch.div, _ints(-20, 20), _ints(1, 5))
_op("div_trunc", lambda x: x.div(-0.75, rounding_mode="trunc"), _uniform(-20, 20))
_op("div_trunc_int32", lambda x, y: x.div(y, rounding_mode="trunc"), _ints(-50, 50), _ints(1, 7))
_op("floor_divide", torch.floor_divide, _uniform(-40, 40), _uniform(1, 2))
_op("floor_divide_scalar", lambda x: x // 0.5, _uniform(-20, 20))
_op("floor_divide_int32", lambda x, y: (x // y, x // -3), _ints(-50, 50), _ints(1, 7))
_op("remainder", torch.remainder, _uniform(3.2, 4.8), _uniform(2.5, 3))
_op("remainder_scalar", lambda x: x % -3, _uniform(0.2, 2.8))
_op("fmod_scalar", lambda x: x.fmod(3), _uniform(-5.8, -3.2))
_op("remainder_int32", lambda x, y: (x % y, x % -4), _ints(-50, 50), _ints(1, 7))
_op("pow", torch.pow, _uniform(0.5, 2), _uniform(-1, 2))
_op("pow_cube", lambda x: x**3, WIDE)
_op("pow_fraction", lambda x: x**1.7, POSITIVE)
_op("pow_negative", lambda x: x**-2, _uniform(-3, -1))
_op("pow_scalar_base", lambda x: 2**x, WIDE)
_op("pow_int32", lambda x: x**3, _ints(-9, 9))

# Logic. Floats that are compared lie far apart or are equal, so that rounding cannot change the answer.
LEVELS = lambda: torch.randint(-2, 3, ROWS).float()  # noqa: E731
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _op(_name, getattr(torch, _name), LEVELS, LEVELS)
    _op(f"{_name}_int32_scalar", partial(getattr(torch, _name), other=1), _ints(-2, 4))
_op("gt_scalar", lambda x: x > 0.5, LEVELS)
_op("eq_bool", torch.eq, _bools(3, 8), _bools(8))
_op("where", torch.where, _bools(3, 1), ROWS, (8,))
_op("where_scalars", lambda c, x: (torch.where(c, x, 0.5), torch.where(c, -1.0, x)), _bools(3, 8), ROWS)
_op("where_computed", lambda x, y: torch.where(x > 0.5, y, -y), LEVELS, ROWS)
_op("where_int32", torch.where, _bools(3, 8), _ints(-9, 9), _ints(-9, 9))
_op("masked_fill", lambda x, mask: x.masked_fill(mask, -2), ROWS, _bools(8))
_op("masked_fill_before_softmax", lambda x: x.masked_fill(torch.ones(6, 6).triu(1) > 0, -math.inf).softmax(-1), (6, 6))
for _name in ("and", "or", "xor"):
    _op(f"logical_{_name}", getattr(torch, f"logical_{_name}"), _bools(3, 8), _bools(8))
    _op(f"bitwise_{_name}", getattr(torch, f"bitwise_{_name}"), _ints(-99, 99), _ints(-99, 99))
_op("logical_and_int32", torch.logical_and, _ints(-1, 2), _ints(-1, 2))
_op("logical_not", torch.logical_not, _bools(3, 8))
_op("bitwise_not", lambda x, flags: (~x, ~flags), _ints(-99, 99), _bools(4))
_op("bitwise_and_operators", lambda x, y: (x & y, x ^ 5, x | 12), _ints(-99, 99), _ints(0, 99))
_op("bitwise_and_bool", lambda x, y: (x & y, x ^ y, x | y), _bools(3, 8), _bools(3, 8))
_op("bitwise_left_shift", torch.bitwise_left_shift, _ints(-99, 99), _ints(0, 8))
_op("bitwise_right_shift", torch.bitwise_right_shift, _ints(-999, 999), _ints(0, 8))
_op("bitwise_left_shift_operators", lambda x: (x << 3, x >> 2), _ints(-99, 99))

# Reductions
DISTINCT = lambda: torch.randperm(24).float().reshape(CUBE)  # noqa: E731
for _name in ("sum", "mean", "amax", "amin"):
    _op(_name, partial(getattr(torch, _name), dim=-1), SEQUENCE)
    _op(f"{_name}_axes", partial(getattr(torch, _name), dim=(-1, 1), keepdim=True), IMAGE)
_op("sum_all", torch.sum, _uniform(0, 1))
_op("sum_batch_axis", lambda x: x.sum(0), CUBE)
_op("sum_int32", lambda x: x.sum(1), _ints(-99, 99))
_op("sum_bool", lambda x: x.sum(1), _bools(3, 8))
_op("mean_all", torch.mean, _uniform(0, 1))
_op("mean_plane", lambda x: x.mean((2, 3)), IMAGE)
_op("mean_rank5", lambda x: x.mean((1, 3)), VOLUME)
_op("var", lambda x: x.var(-1), SEQUENCE)
_op("var_uncorrected", lambda x: x.var((1, 2), correction=0, keepdim=True), IMAGE)
_op("var_std_mean", lambda x: torch.std_mean(x, 1), _uniform(0, 2))
_op("max", lambda x: x.max(1), DISTINCT)
_op("max_all", torch.max, ROWS)
_op("max_other", torch.max, ROWS, ROWS)
_op("min", lambda x: x.min(-1, keepdim=True), DISTINCT)
_op("min_all", torch.min, ROWS)
_op("amax_int32", lambda x: x.amax(0), _ints(-99, 99))
_op("argmax", lambda x: x.argmax(1), DISTINCT)
_op("argmax_all", torch.argmax, DISTINCT)
_op("argmax_keepdim", lambda x: x.argmax(-1, keepdim=True), DISTINCT)
_op("argmin", lambda x: x.argmin(0), DISTINCT)
_op("any", lambda x: (x.any(1), x.any(), x.any((0, 2), keepdim=True)), _bools(4, 2, 2))
_op("all", lambda x: (x.all(-1, keepdim=True), x.all()), _bools(8, 2))
_op("cumsum", lambda x: x.cumsum(1), SEQUENCE)
_op("cumsum_int32", lambda x: x.cumsum(-1), _ints(-9, 9, (2, 11)))

# Views and movement
_op("view", lambda x: x.view(4, -1), CUBE)
_op("view_copy", lambda x: torch.view_copy(torch.permute_copy(x, (1, 0, 2)), (6, 4)), CUBE)
_op("reshape", lambda x: x.transpose(0, 1).reshape(2, 2, 6), CUBE)
_op("reshape_rank0", lambda x: x.reshape(()) * 2, (1, 1))
_op("flatten", lambda x: x.flatten(1, 2), IMAGE)
_op("unflatten", lambda x: x.unflatten(-1, (2, -1)), IMAGE)
_op("squeeze", lambda x: (x.squeeze(), x.squeeze(-2), x.squeeze((0, 1))), (1, 3, 1, 4))
_op("unsqueeze", lambda x: x.unsqueeze(-1).unsqueeze(0), CUBE)
_op("permute", lambda x: x.permute(0, -1, 1, 2), IMAGE)
_op("permute_rank6", lambda x: x.permute(5, 0, 3, 1, 4, 2), (2, 3, 2, 2, 3, 4))
_op("permute_int32", lambda x, flags: (x.t(), flags.t()), _ints(-99, 99), _bools(3, 4))
_op("transpose", lambda x: x.transpose(0, -1), CUBE)
_op("t", torch.t, ROWS)
_op("expand", lambda x: x.expand(2, -1, 5, 4), (3, 1, 4))
_op("repeat", lambda x: x.repeat(2, 1, 2, 3), (3, 1, 4))
_op("repeat_interleave", lambda x: (x.repeat_interleave(3, 1), x.repeat_interleave(2)), CUBE)
_op("repeat_interleave_counts", lambda x: x.repeat_interleave(torch.tensor([2, 0, 3]), 1), CUBE)
_op("cat", lambda x, y: torch.cat([x, 3 * y, x], -2), CUBE, (2, 5, 4))
_op("cat_constant_and_empty", lambda x: torch.cat([_wave(1, 8), x[:0], x]), ROWS)
_op("stack", lambda x, y: torch.stack([x, y], -1), CUBE, CUBE)
_op("split", lambda x: x.split(4, -1), SEQUENCE)
_op("split_with_sizes", lambda x: x.split([1, 3], 1), SEQUENCE)
_op("chunk", lambda x: x.chunk(3, 2), SEQUENCE)
_op("unbind", lambda x: x.unbind(1), CUBE)
_op("slice", lambda x: x[:, 1:, -5:99], IMAGE)
_op("slice_stepped", lambda x: x[..., ::2, 1::3][..., 1:], IMAGE)
_op("select", lambda x: x[:, -1], CUBE)
_op("narrow", lambda x: x.narrow(-1, 2, 5), SEQUENCE)
_op("flip", lambda x: x.flip(-1, 1), IMAGE)
_op("roll", lambda x: (x.roll((2, -13), (2, 3)), x.roll(5)), IMAGE)
_op("pad", lambda x: F.pad(x, (1, 2, 0, 3)), IMAGE)
_op("pad_value_channels", lambda x: F.pad(x, (0, 0, 1, 1, 2, 0), value=1.5), IMAGE)
_op("pad_negative", lambda x: F.pad(x, (-1, 2, 1, -3)), IMAGE)
for _name in ("reflect", "replicate", "circular"):
    _op(f"pad_{_name}", lambda x, mode=_name: F.pad(x, (2, 1, 0, 3), mode), IMAGE)
_op("pixel_shuffle", lambda x: F.pixel_shuffle(x, 2), (1, 8, 3, 4))
_op("pixel_unshuffle", lambda x: F.pixel_unshuffle(x, 2), (2, 2, 4, 6))
_op("unfold", lambda x: (x.unfold(2, 3, 2), x.unfold(1, 2, 2), x.unfold(-1, 8, 1)), SEQUENCE)
_op("unfold_patches", lambda x: F.unfold(x, (2, 3), dilation=(2, 1), padding=1, stride=2), IMAGE)
_op("as_strided", lambda x: x.as_strided((3, 4), (2, 3), 1), CUBE)
_op("as_strided_view", lambda x: (x * 2).t()[1:].as_strided((2, 5), (8, 1)), ROWS)
_op("diagonal", lambda x: (x.diagonal(), x.diagonal(2, 0, -1), x.diagonal(-1, -1, 1)), CUBE)
_op("tril", lambda x: x.tril(-1), CUBE)
_op("triu", torch.triu, ROWS)

# Indexing
_layer("embedding", lambda: nn.Embedding(4, 6), INDICES)
_layer("embedding_int32", lambda: nn.Embedding(9, 6, padding_idx=0), _ints(0, 9))
_op("gather", lambda x, i: x.gather(1, i), ROWS, INDICES)
_op("gather_first_axis", lambda x, i: x.gather(0, i), (4, 3), INDICES)
_op("index", lambda x, i: x[:, i], SEQUENCE, _values(3, -1, 0))
_op("index_two", lambda x, i, j: x[:, i, j], SEQUENCE, INDICES, _values(-2, 0, 7))
_op("index_separated", lambda x, i, j: x[:, i, :, j], IMAGE, _values(1, 3), _values(9, 0))
_op("index_constant", lambda x: (x[:, [0, 2, 1]], x[:, :, torch.arange(11) % 3 == 0]), SEQUENCE)
_op("index_rank0", lambda x, i: x[:, i], SEQUENCE, lambda: torch.tensor(2))
_op("index_select", lambda x, i: x.index_select(-1, i), SEQUENCE, _values(10, 0, 3, 3))
_op("index_put", lambda x, i, y: x.index_put((i,), y), (5, 4), _values(3, -1), (2, 4))
_op("index_put_two", lambda x, i, y: x.index_put((i, i + 1), y), SEQUENCE, _values(1, 0), (11,))
_op("index_put_mask", lambda x, mask: x.index_put((mask,), torch.tensor(0.5)), CUBE, _bools(2, 3))
_op("index_copy", lambda x, i, y: x.index_copy(1, i, y), SEQUENCE, _values(3, 0), (2, 2, 11))
_op("slice_scatter", lambda x, y: x.slice_scatter(y, 2, 3, 7), SEQUENCE, (2, 4, 4))
_op("slice_scatter_stepped", lambda x, y: x.slice_scatter(y, -1, 1, None, 3), SEQUENCE, (2, 4, 4))
_op("select_scatter", lambda x, y: x.select_scatter(y, 1, -2), CUBE, (2, 4))

# Constants and copies
_op("arange", lambda x: x + torch.arange(1, 5, 0.5), ROWS)
_op("linspace", lambda x: x * torch.linspace(-1, 1, 8), ROWS)
_op("eye", lambda x: x + torch.eye(3, 8), ROWS)
_op("full", lambda x: x + torch.full((8,), 1.5), ROWS)
_op("full_like", lambda x: torch.full_like(x, 2) - x, ROWS)
_op("ones", lambda x: torch.cat([x, torch.ones(3, 2), torch.zeros(3, 1)], 1), ROWS)
_op("ones_like", lambda x: (torch.ones_like(x, dtype=torch.int32), x.relu()), ROWS)
_op("zeros", lambda x: torch.maximum(x, torch.zeros(8)), ROWS)
_op("zeros_like", lambda x: torch.stack([torch.zeros_like(x), x]), ROWS)
_op("scalar_tensor", lambda x: x * torch.scalar_tensor(3), ROWS)
_op("fill", lambda x: x + x.clone().fill_(0.5), ROWS)
_op("copy", lambda x, y: torch.empty_like(x).copy_(y) + x, ROWS, (8,))
_op("clone", lambda x: x.t().clone().contiguous().detach(), ROWS)
_op("alias", lambda x: torch.ops.aten.alias(x).tanh(), ROWS)
_op("to_float", lambda x, flags: x.float() * flags.to(torch.float32), _ints(-9, 9), _bools(8))
_op("to_int32", lambda x: x.to(torch.int32), lambda: torch.randint(-4, 4, ROWS) + 0.5)
_op("to_bool", lambda x: x.bool(), _ints(-1, 2))
_op("to_int8", lambda x: x.to(torch.int8).to(torch.int64), _ints(-200, 200))
_op("type_as", lambda x, y: x.type_as(y) + y, _ints(-3, 3), ROWS)


# Control flow
def _without_gradients(x: Tensor) -> Tensor:
    with torch.no_grad():
        y = x.sin()
    with torch.autocast("cpu", enabled=False):
        return y * x


def _count_up(x: Tensor, limit: Tensor) -> object:
    start = torch.zeros((), dtype=torch.int32)
    return torch.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y * 0.5 + x), (start, x.tanh()))


_op("cond", lambda x, y: torch.cond(x.sum() > 0, torch.add, lambda a, b: a * b.tanh(), (x, y)), POSITIVE, WIDE)
_op("while_loop", _count_up, ROWS, lambda: torch.tensor(3, dtype=torch.int32))
_op("no_grad_autocast", _without_gradients, ROWS)


# Angles, distances and bags
def _equal_bags(codes: Tensor, weights: Tensor) -> object:
    bags = partial(F.embedding_bag, codes, _wave(6, 8), padding_idx=0)
    return bags(mode="sum", per_sample_weights=weights), bags(mode="mean"), bags(mode="max")


def _bags_at(codes: Tensor, offsets: Tensor) -> object:
    bags = partial(F.embedding_bag, codes, _wave(6, 8), offsets, include_last_offset=True)
    return bags(mode="sum", padding_idx=-1), bags(mode="mean"), bags(mode="max")


_op("atan2", torch.atan2, POSITIVE, WIDE)
_op("cdist", torch.cdist, (16, 16), (18, 16))
_op("cdist_to_constants", lambda x: torch.cdist(x, _wave(40, 8)).amin(1), (16, 8))
_op("embedding_bag", _equal_bags, _ints(0, 6, ROWS), ROWS)
_op("embedding_bag_offsets", _bags_at, _ints(0, 6, (24,), torch.int64), _values(0, 9, 9, 24))
