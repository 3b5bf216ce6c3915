"""GPTQ: weights are rounded one input at a time, and later weights make up for the errors of earlier ones.

Neighbouring pixels and channels are correlated, so errors can be made to cancel in the sum. The covariance is kept only
within blocks of inputs, which keeps the cost near that of one more calibration sample.
"""

import copy
import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from arm_passes.ir.nodes import constant_of, shape_of
from arm_passes.ir.operators import Conv, Ints, Layer

_BLOCK = 128
_PATCHES_PER_SAMPLE = 256
_LEAST_DAMPING = 0.01


def has_covariance(layer: Layer) -> bool:
    """Whether GPTQ rounds its weights. Those from PT2E are rounded already, and depthwise ones are too few to gain."""
    is_depthwise = covariance_key(layer)[1] > 1 == shape_of(layer.weight)[1]
    return constant_of(layer.weight) is not None and layer.weight_scales is None and not is_depthwise


def covariance_key(layer: Layer) -> tuple[Node, int]:
    """The weights, and the number of groups."""
    return layer.weight, layer.groups if isinstance(layer, Conv) else 1


class Covariance:
    """GPTQ's Hessian: the covariance of the inputs that one output of a layer reads, in the order of its weights."""

    def __init__(self, layer: Layer) -> None:
        _, depth, *self._kernel = shape_of(layer.weight)
        self._groups = covariance_key(layer)[1]
        self._length = depth * math.prod(self._kernel)
        self._blocks = math.ceil(self._length / _BLOCK)
        self._block = math.ceil(self._length / self._blocks)
        self._count = 0
        self._sums = torch.zeros(self._groups * self._blocks, self._block, 1)
        self._products = torch.zeros(self._groups * self._blocks, self._block, self._block)

    def record(self, x: Tensor, layer: Layer) -> None:
        if isinstance(layer, Conv):
            patches = _patches(x, self._kernel, layer.dilation)
        else:
            patches = x.reshape(-1, x.shape[-1]).index_select(0, _spread(x.numel() // x.shape[-1])).T
        rows = self._in_blocks(patches.reshape(self._groups, self._length, -1))
        self._count += rows.shape[2]
        self._sums += rows.sum(2, keepdim=True)
        self._products.baddbmm_(rows, rows.mT)

    def __add__(self, other: "Covariance") -> "Covariance":
        """As if the inputs of both had been recorded together."""
        both = copy.copy(self)
        both._count, both._sums = self._count + other._count, self._sums + other._sums
        both._products = self._products + other._products
        return both

    def round(self, weights: Tensor, limit: int, input_scales: Tensor | None = None) -> Tensor:
        """Rounds (outputs, inputs) weights to integers within the limit. `input_scales` are SmoothQuant's factors."""
        exact = self._in_blocks(weights.reshape(self._groups, -1, self._length).mT)
        feedback = self._feedback(input_scales)
        if feedback is None:
            return weights.round().clamp_(-limit, limit)
        errors = torch.empty_like(exact)
        rows = zip(*(each.unsqueeze(2).unbind(1) for each in (exact, feedback, errors)), strict=True)
        for i, (row, shares, error) in enumerate(rows):
            wanted = torch.baddbmm(row, shares.narrow(2, 0, i), errors.narrow(1, 0, i))
            torch.sub(row, wanted.round_().clamp_(-limit, limit), out=error)
        rounded = exact.sub(errors).round_().reshape(self._groups, -1, exact.shape[2])
        return rounded[:, : self._length].mT.reshape(weights.shape)

    def _feedback(self, input_scales: Tensor | None) -> Tensor | None:
        """Row i says how much of each earlier weight's error weight i takes up."""
        means = self._sums.double() / self._count
        covariance = self._products.double() / self._count - means * means.mT
        if input_scales is not None:
            per_tap = input_scales.repeat_interleave(math.prod(self._kernel)).reshape(self._groups, -1, 1)
            inverse = self._in_blocks(1 / per_tap)
            covariance = covariance * inverse * inverse.mT
        # Damping: the fewer patches were seen, the more of their correlation is chance.
        variances = covariance.diagonal(dim1=1, dim2=2)
        variances += variances.mean(1, keepdim=True).abs() * (_LEAST_DAMPING + self._block / self._count) + 1e-30
        factor, failed = torch.linalg.cholesky_ex(covariance.flip(1, 2))
        if failed.any() or not factor.isfinite().all():
            return None
        return torch.div(factor, factor.diagonal(dim1=1, dim2=2)[:, None]).flip(1, 2).mT.float().contiguous()

    def _in_blocks(self, rows: Tensor) -> Tensor:
        """From (groups, inputs, any) to (blocks, inputs of one block, any)."""
        padded = functional.pad(rows, (0, 0, 0, self._blocks * self._block - self._length))
        return padded.reshape(-1, self._block, rows.shape[2]).contiguous()


def _patches(image: Tensor, kernel: list[int], dilation: Ints) -> Tensor:
    """An evenly spaced sample of the windows inside the image, as (channels, taps and windows)."""
    reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    missing = [max(needed - extent, 0) for needed, extent in zip(reach, image.shape[2:], strict=True)]
    if any(missing):
        image = functional.pad(image, [amount for total in missing[::-1] for amount in (total // 2, -(-total // 2))])
    at = _window_taps(len(image), *image.shape[2:], tuple(kernel), tuple(dilation))
    return image.transpose(0, 1).flatten(1).index_select(1, at)


@lru_cache(maxsize=256)
def _window_taps(batch: int, height: int, width: int, kernel: tuple[int, ...], dilation: tuple[int, ...]) -> Tensor:
    windows = torch.arange(batch * height * width).reshape(batch, height, width)
    for axis, (size, step) in enumerate(zip(kernel, dilation, strict=True), 1):
        windows = windows.unfold(axis, (size - 1) * step + 1, 1)[..., ::step]
    at = torch.unravel_index(_spread(math.prod(windows.shape[:3])), windows.shape[:3])
    return windows[at].flatten(1).T.flatten()


def _spread(count: int) -> Tensor:
    return torch.linspace(0, count - 1, min(count, _PATCHES_PER_SAMPLE), dtype=torch.float64).round().long()
