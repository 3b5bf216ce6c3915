"""Refuses a module in training mode. Once exported, a branch on its mode could no longer be seen."""

import inspect

from torch import fx, nn

from arm_passes.errors import ArmPassError


def refuse_training_module(model: nn.Module) -> None:
    """A layer whose code never asks for its mode is the same in both, and passes."""
    for name, module in model.named_modules():
        if module.training and _reads_mode(type(module)):
            where = f"{name} ({type(module).__name__})" if name else type(module).__name__
            raise ArmPassError(f"The model is in training mode, which changes {where}. Call model.eval() first.")


def _reads_mode(kind: type) -> bool:
    return not issubclass(kind, fx.GraphModule) and any(
        inspect.isfunction(method) and "training" in method.__code__.co_names
        for base in kind.__mro__
        if base is not nn.Module
        for method in vars(base).values()
    )
