"""Keeps what a model assigns to its buffers, as in `self.memory = new`. torch.export drops that in a submodule."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


@contextmanager
def assignments_as_writes(model: nn.Module) -> Iterator[None]:
    """Inside, a call of the model ends by copying each assigned tensor into the buffer that it replaced."""
    calls: list[list[tuple[nn.Module, str, Tensor]]] = []

    def record(*_: object) -> None:
        owners = (module for module in model.modules() if module is not model)
        calls.append([(m, name, data) for m in owners for name, data in m._buffers.items() if data is not None])

    def write(_: nn.Module, args: object, results: object) -> object:
        assigned = [
            (owner, name, old, new.clone())
            for owner, name, old in calls.pop()
            if (new := owner._buffers.get(name)) is not None and new is not old and _fits(new, old)
        ]
        if not assigned:
            return None
        results = tree_map_only(Tensor, Tensor.clone, results)  # a result may be an old value
        for owner, name, old, new in assigned:
            owner._buffers[name] = old.copy_(new.detach())
        return results

    with model.register_forward_pre_hook(record, prepend=True), model.register_forward_hook(write):
        yield


def _fits(new: Tensor, old: Tensor) -> bool:
    """An expanded buffer has no room for all its elements."""
    has_room = all(stride or extent <= 1 for stride, extent in zip(old.stride(), old.shape, strict=True))
    return has_room and (new.shape, new.dtype) == (old.shape, old.dtype)
