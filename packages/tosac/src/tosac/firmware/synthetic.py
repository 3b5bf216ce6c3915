"""Inputs for the self-test that are made from the program alone, so that they tell nothing of anyone's data."""

from collections.abc import Iterator, Sequence
from itertools import product

import torch
from torch import Tensor

from exir_schema import Double, ExecutionPlan, Int, KernelCall
from tosac.c_header import Port

_QUANTIZE = "quantized_decomposed::quantize_per_tensor"
_DEVIATIONS = 8  # in the range of an encoding
_REALS, _INTEGERS = ("signed", "positive"), ("counting", "ones", "zeros")

STYLES = list(product(_REALS, _INTEGERS))
"""From the one that tests most to the one that most models take: a logarithm or an index does not take every value."""


def synthetic_inputs(plan: ExecutionPlan, ports: Sequence[Port], style: tuple[str, str], seed: int) -> Iterator[Tensor]:
    generator, (reals, integers) = torch.Generator().manual_seed(seed), style
    for index, port in zip(plan.inputs, ports, strict=True):
        dtype: torch.dtype = getattr(torch, port.dtype)
        noise = torch.randn(tuple(port.shape), generator=generator)
        noise = noise.abs() + 1 / 8 if reals == "positive" else noise
        if port.scale is not None:
            limits = torch.iinfo(dtype)
            yield _in_steps(noise, port.zero_point or 0, limits.min, limits.max).to(dtype)
        elif not (dtype.is_floating_point or dtype.is_complex):
            counting = torch.arange(noise.numel()).reshape(noise.shape)
            yield (counting if integers == "counting" else torch.full_like(counting, integers == "ones")).to(dtype)
        elif encoding := _encoding_of(plan, index):
            scale, zero_point, low, high = encoding
            yield ((_in_steps(noise, zero_point, low, high) - zero_point) * scale).to(dtype)
        else:
            yield noise.to(dtype)


def _in_steps(noise: Tensor, zero_point: float, low: float, high: float) -> Tensor:
    return (noise * ((high - low) / _DEVIATIONS) + zero_point).round().clamp(low, high)


def _encoding_of(plan: ExecutionPlan, index: int) -> list[float] | None:
    """The scale, the zero point and the limits with which the program quantizes an input, if it does."""
    for call in plan.calls():
        if isinstance(call, KernelCall) and plan.operators[call.op_index].name == _QUANTIZE and call.args[0] == index:
            values = (plan.values[argument].val for argument in call.args[1:5])
            return [v.double_val if isinstance(v, Double) else v.int_val for v in values if isinstance(v, Double | Int)]
    return None
