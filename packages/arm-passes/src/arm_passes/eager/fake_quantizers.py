"""Holds the fake quantizers of a model from quantization-aware training at their present scales, for a while."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NoReturn

import torch
from torch import nn
from torch.ao.nn.quantized.reference.modules.utils import ReferenceQuantizedModule

from arm_passes.errors import ArmPassError


def refuse_converted_module(model: nn.Module) -> None:
    for name, module in model.named_modules():
        if hasattr(module, "_packed_params"):
            raise ArmPassError(
                f"{name or 'The model'} has weights that torch.ao packed for its own CPU kernels. "
                "Give the model as it was before convert: the scales of its fake quantizers are kept."
            )
        if isinstance(module, ReferenceQuantizedModule) and not module.is_decomposed:
            raise ArmPassError(
                f"{name or 'The model'} comes from convert_to_reference_fx, whose quantized tensors do not export. "
                "Give the model as it was before convert if it has fake quantizers, or else the float model with "
                "calibration data."
            )


def advice_on_observers(model: nn.Module) -> str | None:
    """For a model that cannot be traced, if it is still prepared for quantization."""
    observers = {module for module in model.modules() if hasattr(module, "calculate_qparams")}
    if any(".pt2e" in type(module).__module__ for module in observers):
        return "The model still has the observers of PT2E. Call convert_pt2e on it, and give the result."
    quantizers = (module for module in observers if "fake_quant_enabled" in module._buffers)
    if observers - {part for quantizer in quantizers for part in quantizer.modules()}:
        return "The model has the observers that torch.ao's prepare adds. Give the float model, with calibration data."
    return None


@contextmanager
def frozen_scales(model: nn.Module) -> Iterator[None]:
    """Inside, observers are off and the quantizers can be traced. Torch and torchao each have a class of them."""
    with ExitStack() as stack:
        for name, module in model.named_modules():
            observes, rounds = map(module._buffers.get, ("observer_enabled", "fake_quant_enabled"))
            if observes is None or rounds is None:
                continue
            if hasattr(module, "is_symmetric_quant"):  # the fused kind, which hands its switches to an operator
                stack.callback(module._buffers.update, observer_enabled=observes)
                module._buffers["observer_enabled"] = torch.zeros_like(observes)
                continue
            # The plain kind branches on its switches. Lists, which hide the buffers, make that a branch of Python's.
            hiding: dict[str, object] = {"observer_enabled": [0], "fake_quant_enabled": rounds.tolist()}
            if rounds.any() and _has_no_scale(module) and "forward" not in vars(module):
                hiding["forward"] = partial(_refuse_call, name)  # one that is never called does no harm
            for key, value in hiding.items():
                vars(module)[key] = value
                stack.callback(vars(module).pop, key)
        yield


def _has_no_scale(quantizer: nn.Module) -> bool:
    least = getattr(getattr(quantizer, "activation_post_process", None), "min_val", None)
    is_unused = isinstance(least, torch.Tensor) and not least.isfinite().any()
    return is_unused and bool((quantizer.get_buffer("scale") == 1).all())


def _refuse_call(name: str, *_: object) -> NoReturn:
    raise ArmPassError(f"The fake quantizer {name} has seen no data, so it has no scale. Train or calibrate the model.")
