"""Refuses a model in training mode, whose dropout and batch statistics would be compiled into the program."""

import inspect

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from tosac.errors import TosacError


def refuse_training_module(model: nn.Module) -> None:
    """A layer whose code never asks for its mode is the same in both, and passes."""
    for name, module in model.named_modules():
        if module.training and _reads_mode(type(module)):
            where = f"{name} ({type(module).__name__})" if name else type(module).__name__
            raise TosacError(f"The model is in training mode, which changes {where}. Call model.eval() first.")


def _reads_mode(kind: type) -> bool:
    return not issubclass(kind, fx.GraphModule) and any(
        inspect.isfunction(method) and "training" in method.__code__.co_names
        for base in kind.__mro__
        if base is not nn.Module
        for method in vars(base).values()
    )


def refuse_training_graph(exported: ExportedProgram) -> None:
    for node in exported.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and _trains(node.target, node):
            raise TosacError(
                f"The model was exported in training mode, which changes its {node.target.overloadpacket.__name__}. "
                "Call model.eval() and export it again."
            )


def _trains(operator: torch._ops.OpOverload, node: fx.Node) -> bool:
    if "dropout" not in operator.__name__ and "batch_norm" not in operator.__name__:
        return False
    arguments = dict(zip((a.name for a in operator._schema.arguments), node.args, strict=False)) | node.kwargs
    # A batch norm without running statistics uses the batch's own in either mode.
    return bool(
        (arguments.get("train") and arguments.get("p"))
        or (arguments.get("training") and arguments.get("running_mean") is not None)
    )
