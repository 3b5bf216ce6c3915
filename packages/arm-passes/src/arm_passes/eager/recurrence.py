"""Refuses a recurrent layer that is too long, before torch.export spends many seconds on its steps."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from arm_passes.canonical.operators.recurrent import check_unrolling
from arm_passes.errors import ArmPassError


@contextmanager
def long_recurrences_refused(model: nn.Module) -> Iterator[None]:
    """The hook is a global one, so that the model itself is not touched."""
    names = {id(layer): name for name, layer in model.named_modules() if isinstance(layer, nn.RNNBase)}

    def check(layer: nn.Module, inputs: tuple[object, ...]) -> None:
        if id(layer) in names and isinstance(layer, nn.RNNBase) and inputs and isinstance(x := inputs[0], Tensor):
            length = x.shape[1 if layer.batch_first and x.dim() == 3 else 0]
            try:
                check_unrolling(length * layer.num_layers * (1 + layer.bidirectional))
            except ArmPassError as error:
                raise ArmPassError(f"{names[id(layer)]} ({type(layer).__name__}): {error}".lstrip()) from None

    handle = register_module_forward_pre_hook(check) if names else None
    try:
        yield
    finally:
        if handle:
            handle.remove()
