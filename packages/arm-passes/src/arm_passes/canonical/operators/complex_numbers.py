"""Turns complex arithmetic into real arithmetic.

Each operator that gives a real result works out the parts of its operand, and those of that one's operands in turn. The
complex calls are then unused. One that is still needed, such as a complex output, stays for the CPU.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument, map_arg

from arm_passes.canonical import fast_fourier, fourier
from arm_passes.canonical.builder import CoreBuilder, reducer
from arm_passes.errors import ArmPassError
from arm_passes.ir.call import Call
from arm_passes.ir.graph import reachable
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import Operator, aten, constant_of, data_of, dtype_of, shape_of, source_of, target_of
from arm_passes.ir.operators import Arithmetic, Binary, Cast, Cat, Matmul, Mover, Pad, Quotient, Reduction, Where
from arm_passes.ir.registry import Registry

T = TypeVar("T")


class Parts(NamedTuple):
    """The two real parts of a complex value. `imaginary` is None where it is known to be zero."""

    real: Node
    imaginary: Node | None = None


_PARTS = Registry[Parts | None]()
"""For a call with a complex result. None leaves it to the CPU's kernel."""
_parts_for = _PARTS.register
_COMPLEX_MOVES = aten.reshape.default, aten.permute.default, aten.slice.Tensor, aten.cat.default
_CONJUGATES = aten._conj.default, aten.conj_physical.default, aten._conj_physical.default

reducer(aten.complex.default, aten.polar.default, *_CONJUGATES)(lambda *_: None)


def _known_parts(b: CoreBuilder, x: Node) -> Parts | None:
    if not dtype_of(x).is_complex:
        return Parts(b.cast(x, torch.float32))
    if (data := constant_of(x)) is not None:
        real, imaginary = (part.float().contiguous() for part in (data.real, data.resolve_conj().imag))
        return Parts(b.constant(real), b.constant(imaginary) if imaginary.any() else None)
    if x.target not in _PARTS:
        return None
    return _in_place_of(b, x, "parts", lambda: _PARTS[target_of(x)](b, x, *x.args, **x.kwargs))


def _in_place_of(b: CoreBuilder, x: Node, form: str, make: Callable[[], T]) -> T:
    """Makes a real form of `x` once. Its calls count as the user's operator behind `x`, not as its reader."""
    reader = Meta(b.meta).origin
    b.credit(x)
    try:
        return b.remembered((form, x), make)
    finally:
        Meta(b.meta).origin = reader


def _parts(b: CoreBuilder, x: Node) -> Parts:
    return _known_parts(b, x) or _of_pairs(b, x, b.keep(aten.view_as_real.default, x))


def _both(b: CoreBuilder, x: Node) -> list[Node]:
    real, imaginary = _parts(b, x)
    return [real, imaginary or b.full(shape_of(real), 0, torch.float32)]


def _total(b: CoreBuilder, op: Operator, x: Node | None, y: Node | None) -> Node | None:
    """A sum or a difference, where None is zero."""
    if x is None or y is None:
        return b(aten.neg.default, y) if y is not None and op is aten.sub.Tensor else x or y
    return b(op, x, y)


def _expanded(b: CoreBuilder, node: Node, real: Node | None, imaginary: Node | None) -> Parts:
    return Parts(b.expand(cast(Node, real), shape_of(node)), imaginary and b.expand(imaginary, shape_of(node)))


def _multiplied(b: CoreBuilder, node: Node, op: Operator, x: Parts, y: Parts) -> Parts:
    def product(left: Node | None, right: Node | None) -> Node | None:
        return left and right and b(op, left, right)

    real = _total(b, aten.sub.Tensor, product(x.real, y.real), product(x.imaginary, y.imaginary))
    return _expanded(
        b, node, real, _total(b, aten.add.Tensor, product(x.real, y.imaginary), product(x.imaginary, y.real))
    )


def _power(b: CoreBuilder, x: Parts) -> Node:
    squares = (part and b(aten.square.default, part) for part in x)
    return cast(Node, _total(b, aten.add.Tensor, *squares))


# The parts of complex results
@_parts_for(aten.view_as_complex.default)
def _of_pairs(b: CoreBuilder, node: Node, pairs: Node) -> Parts:
    return Parts(b(aten.select.int, pairs, -1, 0), b(aten.select.int, pairs, -1, 1))


_parts_for(aten.complex.default)(_expanded)
_parts_for(*Cast.targets)(lambda b, node, x, **_: _known_parts(b, x))
_parts_for(aten.mul.Tensor, *Matmul.targets)(
    lambda b, node, x, y: _multiplied(b, node, target_of(node), _parts(b, x), _parts(b, y))
)


@_parts_for(aten.polar.default)
def _of_polar(b: CoreBuilder, node: Node, size: Node, angle: Node) -> Parts:
    return _expanded(b, node, *(b(aten.mul.Tensor, size, b(op, angle)) for op in (aten.cos.default, aten.sin.default)))


@_parts_for(aten.exp.default)
def _of_exponential(b: CoreBuilder, node: Node, x: Node) -> Parts:
    real, imaginary = _both(b, x)
    return _of_polar(b, node, b(aten.exp.default, real), imaginary)


@_parts_for(*_CONJUGATES)
def _of_conjugate(b: CoreBuilder, node: Node, x: Node) -> Parts:
    real, imaginary = _parts(b, x)
    return Parts(real, _total(b, aten.sub.Tensor, None, imaginary))


@_parts_for(*Arithmetic.targets - {aten.mul.Tensor})
def _of_sum(b: CoreBuilder, node: Node, x: Node, y: Node) -> Parts:
    return _expanded(
        b, node, *(_total(b, target_of(node), *pair) for pair in zip(_parts(b, x), _parts(b, y), strict=True))
    )


@_parts_for(*Quotient.targets)
def _of_quotient(b: CoreBuilder, node: Node, x: Node, y: Node) -> Parts:
    top, (divisor, imaginary) = _parts(b, x), _parts(b, y)
    if imaginary is not None:
        top, divisor = _multiplied(b, node, aten.mul.Tensor, top, _of_conjugate(b, y, y)), _power(b, _parts(b, y))
    return _expanded(b, node, *(part and b(aten.div.Tensor, part, divisor) for part in top))


@_parts_for(*Mover.targets, *Cat.targets, *Reduction.targets, *Where.targets, aten.neg.default)
def _of_each_part(b: CoreBuilder, node: Node, *args: Argument, **kwargs: Argument) -> Parts | None:
    """For operators that treat both parts alike."""
    data = Call.of(node).data
    has_kernel = node.target in _COMPLEX_MOVES and not any(_known_parts(b, x) for x in data)
    if has_kernel or (node.target in Pad.targets and not Pad.of(node).copies_zero):
        return None
    operands = {x: _both(b, x) for x in data}

    def part(index: int) -> Node:
        return b(target_of(node), *map_arg(args, lambda x: operands[x][index] if x in operands else x), **kwargs)

    return Parts(part(0), part(1))


@_parts_for(aten._fft_r2c.default)
def _of_real_transform(
    b: CoreBuilder, node: Node, x: Node, axes: Sequence[int], normalization: int, onesided: bool
) -> Parts | None:
    if onesided and fast_fourier.prefers_fft(b.devices, size := shape_of(x)[axes[-1]], x):
        parts = fast_fourier.forward(b, x, axes[-1], _gain(size, normalization))
        return Parts(*_along(b, parts, axes[:-1], normalization, forward=True))
    if onesided and not _is_worth_weights(b, max(shape_of(x)[axis] for axis in axes)):
        return None
    parts = fourier.transform(b, [x], axes[-1], lambda rows: aten._fft_r2c(rows, [1], normalization, onesided))
    return Parts(*_along(b, parts, axes[:-1], normalization, forward=True))


@_parts_for(aten._fft_c2c.default)
def _of_transform(b: CoreBuilder, node: Node, x: Node, axes: Sequence[int], normalization: int, forward: bool) -> Parts:
    return Parts(*_along(b, list(filter(None, _parts(b, x))), axes, normalization, forward))


def _along(b: CoreBuilder, parts: list[Node], axes: Sequence[int], normalization: int, forward: bool) -> list[Node]:
    for axis in axes:
        parts = fourier.transform(b, parts, axis, lambda rows: aten._fft_c2c(rows + 0j, [1], normalization, forward))
    return parts


def _gain(size: int, normalization: int) -> float:
    """ATen numbers its normalizations by the powers of the size's root."""
    return float(size ** (-normalization / 2))


def _is_worth_weights(b: CoreBuilder, length: int) -> bool:
    return b.spec is not None and length <= fourier.LONGEST_INSTEAD_OF_KERNEL


@reducer(aten.stft.default)
def _stft(
    b: CoreBuilder,
    wave: Node,
    size: int,
    hop: int | None,
    length: int | None,
    window: Node | None,
    normalized: bool,
    onesided: bool | None,
    is_complex: bool | None,
    *rest: Argument,
) -> Node:
    """It stays whole if it can be a convolution or one FFT operator."""
    is_fixed = window is None or (constant_of(window) is not None and not dtype_of(window).is_complex)
    if any(rest):
        raise ArmPassError("stft cannot align frames to the window: pad the signal instead")
    is_fast = onesided is not False and fast_fourier.prefers_fft(b.devices, size, wave)
    if is_fixed and (is_fast or _is_worth_weights(b, size)) and not dtype_of(wave).is_complex:
        spectra = b.keep(aten.stft.default, wave, size, hop, length, window, normalized, onesided, True)
    else:
        taper = window or b.full([length or size], 1, torch.float32)
        spectra = b.trace(_frame_by_frame, wave, taper, size, hop or size // 4, normalized, onesided)
    is_complex = dtype_of(wave).is_complex if is_complex is None else is_complex
    return spectra if is_complex else b(aten.view_as_real.default, spectra)


def _frame_by_frame(
    wave: Tensor, window: Tensor, size: int, hop: int, normalized: bool, onesided: bool | None
) -> Tensor:
    frames = wave.unfold(-1, size, hop) * _centred(window, size)
    transform = torch.fft.fft if frames.is_complex() or onesided is False else torch.fft.rfft
    return cast(Tensor, transform(frames, norm="ortho" if normalized else "backward").transpose(-1, -2))


@reducer(aten.stft.center)
def _centred_stft(b: CoreBuilder, wave: Node, size: int, *args: Argument) -> Node:
    hop, length, window, is_centred, mode, *rest = args
    if is_centred:
        padded = b(aten.pad.default, b.reshape(wave, [1, -1, shape_of(wave)[-1]]), [size // 2] * 2, mode)
        wave = b.reshape(padded, [*shape_of(wave)[:-1], -1])
    return b(aten.stft.default, wave, size, hop, length, window, *rest)


@_parts_for(aten.stft.default)
def _of_stft(
    b: CoreBuilder,
    node: Node,
    wave: Node,
    size: int,
    hop: int | None,
    length: int | None,
    window: Node | None,
    *rest: bool,
) -> Parts:
    normalized, onesided, *_ = rest
    if onesided is not False and fast_fourier.prefers_fft(b.devices, size, wave):
        parts = fast_fourier.short_time(
            b, wave, _window(window, length, size) * _gain(size, normalized), hop or size // 4
        )
        return Parts(*(b(aten.transpose.int, part, -1, -2) for part in parts))

    def of_one_frame(frames: Tensor) -> Tensor:
        return cast(Tensor, aten.stft(frames, size, hop, size, _window(window, length, size).double(), *rest)[..., 0])

    return Parts(*fourier.short_time_transform(b, wave, size, hop or size // 4, of_one_frame))


def _window(window: Node | None, length: int | None, size: int) -> Tensor:
    return _centred(torch.ones(length or size) if window is None else data_of(window), size)


def _centred(window: Tensor, size: int) -> Tensor:
    return torch.constant_pad_nd(window, [(size - len(window)) // 2, (size - len(window) + 1) // 2])


# Real results
reducer(aten.real.default)(lambda b, x: _parts(b, x).real if dtype_of(x).is_complex else x)
reducer(aten.imag.default)(lambda b, x: _both(b, x)[1])
reducer(aten.angle.default)(lambda b, x: b(aten.atan2.default, *_both(b, x)[::-1]))


@reducer(aten.abs.default)
def _magnitude(b: CoreBuilder, x: Node) -> Node | None:
    parts = _known_parts(b, x) if dtype_of(x).is_complex else None
    return parts and b(aten.sqrt.default, _power(b, parts))


@reducer(aten._fft_c2r.default)
def _inverse_real_transform(b: CoreBuilder, x: Node, axes: Sequence[int], normalization: int, size: int) -> Node:
    parts = _along(b, list(filter(None, _parts(b, x))), axes[:-1], normalization, forward=False)
    if len(parts) == 2 and _inverts_by_fft(b, x, axes[-1], size):
        return fast_fourier.inverse(b, parts[0], parts[1], axes[-1], _gain(size, normalization))
    return fourier.transform(b, parts, axes[-1], lambda rows: aten._fft_c2r(rows + 0j, [1], normalization, size))[0]


def _inverts_by_fft(b: CoreBuilder, x: Node, axis: int, size: int) -> bool:
    return fast_fourier.prefers_fft(b.devices, size, x) and shape_of(x)[axis] == size // 2 + 1


@reducer(aten.istft.default)
def _istft(
    b: CoreBuilder,
    x: Node,
    size: int,
    hop: int | None,
    window_length: int | None,
    window: Node | None,
    centred: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    is_complex: bool,
) -> Node:
    if is_complex or (window is not None and constant_of(window) is None):
        raise ArmPassError("istft needs a constant window and a real result")

    def to_frame(spectra: Tensor) -> Tensor:
        return cast(Tensor, torch.fft.irfft(spectra, size, norm="ortho" if normalized else "backward"))

    taper, hop, (*_, bins, count) = _window(window, window_length, size), hop or size // 4, shape_of(x)
    if _inverts_by_fft(b, x, -2, size):
        real, imaginary = (b.permute(b.reshape(part, [-1, bins, count]), [0, 2, 1]) for part in _both(b, x))
        frames = fast_fourier.inverse(b, real, imaginary, 2, _gain(size, 1 if normalized else 2))
        wave = b.trace(fast_fourier.overlap_add, b(aten.mul.Tensor, frames, b.constant(taper)), hop)
    else:
        wave = fourier.overlap_add(b, _both(b, x), taper, hop, to_frame)
    envelope = torch.conv_transpose1d(torch.ones(1, 1, count), taper.square()[None, None], None, hop).flatten()
    start = size // 2 * centred
    stop = start + length if length else len(envelope) - start
    # In rows, the gains are a plain constant. Along one axis they would be a layer, with a scale for each sample.
    gains = (1 / envelope[start:stop]).reshape(-1, math.gcd(len(envelope[start:stop]), hop))
    rows = b(aten.mul.Tensor, b.reshape(b.slice(wave, 1, start, stop), [-1, *gains.shape]), b.constant(gains))
    padded = b(aten.constant_pad_nd.default, b.reshape(rows, [-1, gains.numel()]), [0, max(stop - len(envelope), 0)], 0)
    return b.reshape(padded, [*shape_of(x)[:-2], -1])


@reducer(aten.view_as_real.default)
def _as_pairs(b: CoreBuilder, x: Node) -> Node | None:
    if _is_interleaved(x):
        return _interleaved(b, x)
    return _known_parts(b, x) and b(aten.stack.default, _both(b, x), -1)


def _is_interleaved(x: Node) -> bool:
    """Whether it is a product of pairs, as in rotary embeddings. Those need not be taken apart."""
    steps = aten.reshape.default, aten.mul.Tensor
    behind = reachable([x], lambda node: node.all_input_nodes if node.target in steps else ())
    return all(
        node.target in (*steps, aten.view_as_complex.default) or constant_of(node) is not None for node in behind
    )


def _interleaved(b: CoreBuilder, x: Node) -> Node:
    if (data := constant_of(x)) is not None:
        return b.constant(torch.view_as_real(data.resolve_conj()).float())
    if x.target is aten.mul.Tensor:
        factors = (_interleaved(b, factor) for factor in Binary.of(x).data)
        return _in_place_of(b, x, "pairs", lambda: b.trace(_product, *factors))
    pairs = source_of(x) if x.target is aten.view_as_complex.default else _interleaved(b, source_of(x))
    return b.reshape(pairs, [*shape_of(x), 2])


def _product(x: Tensor, y: Tensor) -> Tensor:
    real, imaginary = y[..., :1], y[..., 1:]
    return x * real + x.flip(-1) * torch.cat([-imaginary, imaginary], -1)
