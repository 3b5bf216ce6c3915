"""The layers that random models are made of.

Each takes the generator and an operand, and returns a module or function with its operands. It may also raise, or
return something that fails on them: the generator then draws again.
"""

import math
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

LAYERS: dict[Callable, tuple[float, str]] = {}
"""Each layer's weight, and the kind of its first operand: float, int or bool."""


class Call(nn.Module):
    """A function with its further arguments, which prints as it would be written."""

    def __init__(self, function, *args, **kwargs):
        super().__init__()
        self.function, self.args, self.kwargs = function, args, kwargs

    def forward(self, *operands):
        return self.function(*operands, *self.args, **self.kwargs)

    def __repr__(self):
        arguments = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        return f"{self.function.__name__}[{', '.join(arguments)}]"


def layer(weight, kind="float"):
    return lambda function: LAYERS.setdefault(function, (weight, kind))


def _two(g, *options):
    first = g.pick(*options)
    return first, g.pick(first, first, *options)


def _axis(g, x):
    return g.rng.randrange(x.dim())


def _trained(module):
    """Norms start as the identity, which would be folded away."""
    with torch.no_grad():
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5) if name in ("weight", "running_var") else tensor.uniform_(-0.5, 0.5)
    return module


@layer(10)
def convolution(g, x):
    channels, kernel = x.shape[1], _two(g, 1, 1, 2, 3, 3, 3, 5)
    groups = g.pick(1, 1, 1, channels, math.gcd(channels, g.pick(2, 4)))
    outputs = groups * (g.pick(1, 1, 2) if groups == channels > 1 else g.pick(2, 4, 8, 16, 20))
    window = kernel, _two(g, 1, 1, 1, 2, 2, 3, 4), tuple(g.pick(0, size // 2, size // 2) for size in kernel)
    window += (_two(g, 1, 1, 1, 1, 2, 3),)
    if x.dim() == 3:
        return nn.Conv1d(channels, outputs, *(pair[0] for pair in window), groups), [x]
    return nn.Conv2d(channels, outputs, *window, groups, g.pick(True, True, False)), [x]


@layer(1)
def transposed_convolution(g, x):
    return nn.ConvTranspose2d(x.shape[1], g.pick(2, 8), g.pick(2, 3, 4), g.pick(1, 2, 2, 3), g.pick(0, 1)), [x]


@layer(6)
def linear(g, x):
    return nn.Linear(x.shape[-1], g.pick(1, 4, 10, 16, 33), g.pick(True, True, False)), [x]


@layer(3)
def pool(g, x):
    kernel = _two(g, 2, 2, 3, 5)
    window = kernel, _two(g, 1, 2, 2, 3, 4), tuple(g.pick(0, size // 2) for size in kernel)
    return g.pick(nn.MaxPool2d, nn.AvgPool2d)(*window, ceil_mode=g.pick(False, False, True)), [x]


@layer(1.5)
def adaptive_pool(g, x):
    return nn.AdaptiveAvgPool2d(g.pick(1, 1, _two(g, 2, 3, 4))), [x]


@layer(1.5)
def resize(g, x):
    mode = g.pick("nearest", "bilinear")
    return g.pick(nn.Upsample(scale_factor=2, mode=mode), nn.Upsample(_two(g, 5, 12), mode=mode)), [x]


@layer(0.7)
def shuffle(g, x):
    return g.pick(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.ChannelShuffle(2)), [x]


@layer(8)
def activation(g, x):
    kinds = nn.ReLU, nn.ReLU, nn.ReLU6, nn.Sigmoid, nn.Tanh, nn.GELU, nn.SiLU, nn.Hardswish, nn.LeakyReLU, nn.Softplus
    others = Call(torch.abs), Call(torch.neg), Call(torch.square), Call(torch.clamp, -0.3, 0.8), Call(torch.sin)
    return g.pick(*(kind() for kind in kinds), *others), [x]


@layer(0.7)
def channel_slope(g, x):
    return nn.PReLU(x.shape[1]), [x]


def _over_magnitude(x, y):
    return x / (y.abs() + 1)


def _power(x, y):
    return (x.abs() + 0.5) ** y.tanh()


def _blend(x, y):
    return x * y.sigmoid() + y.tanh()


@layer(10)
def pair(g, x):
    common = torch.add, torch.add, torch.add, torch.sub, torch.mul, torch.mul
    function = g.pick(*common, torch.maximum, torch.minimum, _over_magnitude, _power, _blend)
    return Call(function), [x, g.partner(x)][:: g.pick(1, -1)]


@layer(2)
def with_number(g, x):
    return Call(g.pick(torch.add, torch.mul, torch.rsub, torch.div), g.pick(0.5, -1.5, 3.0)), [x]


@layer(3)
def norm(g, x):
    kinds = [nn.LayerNorm(x.shape[-1]), nn.RMSNorm(x.shape[-1])] if x.shape[-1] >= 8 else []
    if x.dim() > 2 and x[0, 0].numel() >= 8:
        kinds += [(nn.BatchNorm2d if x.dim() == 4 else nn.BatchNorm1d)(x.shape[1])]
        kinds += [nn.GroupNorm(math.gcd(x.shape[1], 2), x.shape[1])]
    return _trained(g.pick(*kinds)), [x]


@layer(2.5)
def softmax(g, x):
    return Call(g.pick(torch.softmax, torch.softmax, torch.log_softmax), g.pick(-1, _axis(g, x))), [x]


@layer(4)
def reduce(g, x):
    axes = g.rng.sample(range(x.dim()), g.pick(1, 1, min(2, x.dim())))
    return Call(g.pick(torch.mean, torch.mean, torch.sum, torch.amax, torch.amin), axes, g.pick(True, False)), [x]


@layer(0.5)
def running_sum(g, x):
    return Call(torch.cumsum, _axis(g, x)), [x]


def _times_transposed(x, y):
    return x @ y.mT


@layer(2)
def product(g, x):
    return Call(_times_transposed), [x, g.partner(x, broadcast=False)]


@layer(1)
def attention(g, x):
    others = [g.partner(x, broadcast=False) for _ in "kv"]
    return Call(F.scaled_dot_product_attention, is_causal=g.pick(False, True)), [x, *others]


class _Recurrent(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        return self.rnn(x)[0]


@layer(0.6)
def recurrent(g, x):
    if x.dim() != 3 or x.shape[1] > 5:
        raise ValueError("too many steps")
    return _Recurrent(g.pick(nn.GRU, nn.LSTM)(x.shape[2], g.pick(8, 16), batch_first=True)), [x]


@layer(4, "any")
def reshape(g, x):
    shape, rest = [], x.numel()
    for _ in range(g.pick(0, 1, 2, 2, 3, 3)):
        shape.append(g.pick(*(part for part in range(1, 33) if rest % part == 0)))
        rest //= shape[-1]
    moves = Call(torch.reshape, (*shape, rest)), Call(torch.unsqueeze, _axis(g, x)), Call(torch.flatten, _axis(g, x))
    return g.pick(moves[0], *moves), [x]


@layer(4, "any")
def permute(g, x):
    return Call(torch.permute, g.rng.sample(range(x.dim()), x.dim())), [x]


def _index(x, axis, index):
    return x[(slice(None),) * axis + (index,)]


@layer(5, "any")
def part(g, x):
    size = x.shape[axis := _axis(g, x)]
    start = g.pick(0, 1, g.rng.randrange(size))
    runs = slice(start, None), slice(start, g.rng.randint(start + 1, size)), slice(start, None, g.pick(2, 3))
    return Call(_index, axis, g.pick(*runs, start, [g.rng.randrange(size) for _ in range(3)])), [x]


def _join(*arguments):
    *parts, function, axis = arguments
    return function(parts, axis)


@layer(4, "any")
def join(g, x):
    parts = [x, *(g.partner(x, broadcast=False) for _ in range(g.pick(1, 1, 2)))][:: g.pick(1, -1)]
    return Call(_join, g.pick(torch.cat, torch.cat, torch.cat, torch.stack), _axis(g, x)), parts


@layer(2)
def pad(g, x):
    amounts = [g.pick(0, 1, 1, 2) for _ in range(2 * g.pick(1, 2))]
    modes = {}, {}, {"value": g.rng.uniform(-1, 1)}, {"mode": "reflect"}, {"mode": "replicate"}
    return Call(F.pad, amounts, **g.pick(*modes)), [x]


@layer(1.5, "any")
def rearrange(g, x):
    repeats = [g.pick(1, 1, 2) for _ in x.shape]
    return g.pick(Call(torch.flip, [_axis(g, x)]), Call(torch.roll, 1, _axis(g, x)), Call(torch.tile, repeats)), [x]


@layer(1.5)
def compare(g, x):
    function = g.pick(torch.gt, torch.le)
    return g.pick((Call(function, 0.1), [x]), (Call(function), [x, g.fresh(x.shape)]))


@layer(1.5)
def choose(g, x):
    mask = g.partner(x > 0)
    return g.pick((Call(torch.where), [mask, x, g.partner(x)]), (Call(torch.masked_fill, 0.25), [x, mask]))


@layer(1, "bool")
def logic(g, x):
    both = Call(g.pick(torch.logical_and, torch.logical_or)), [x, g.partner(x)]
    return g.pick(both, (Call(g.pick(torch.logical_not, torch.Tensor.float)), [x]), (Call(torch.any, _axis(g, x)), [x]))


@layer(0.6)
def best_position(g, x):
    return Call(torch.argmax, g.pick(-1, _axis(g, x))), [x]


@layer(1, "int")
def integer_arithmetic(g, x):
    both = Call(g.pick(torch.add, torch.sub, torch.mul, torch.maximum)), [x, g.partner(x)]
    shifts = Call(g.pick(torch.bitwise_right_shift, torch.bitwise_left_shift), 2)
    cast = Call(torch.Tensor.to, g.pick(torch.int8, torch.int16, torch.int32, torch.float32))
    return g.pick(both, (shifts, [x]), (cast, [x]))


def _look_up(table, positions):
    return table[positions]


@layer(0.6)
def look_up(g, x):
    return Call(_look_up), [x, g.fresh(g.pick((1,), (3,), (2, 2)), torch.int64, high=len(x))]


def _branch(x):
    return torch.cond(x.flatten()[0] > 0.05, lambda y: y.tanh() * 2, lambda y: y.relu() - 1, (x,))


@layer(0.3)
def branch(g, x):
    return Call(_branch), [x]
