"""Calls of the user's own module that leave no trace on it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from arm_passes.eager.fake_quantizers import frozen_scales
from arm_passes.eager.snapshot import Snapshot


class EagerModule:
    """A module whose calls start from the state that it had when this was made, and are undone afterwards."""

    def __init__(self, module: nn.Module, device: torch.device, initial: Snapshot | None = None) -> None:
        self._module, self._device, self._initial = module, device, initial or Snapshot(module)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Make all calls inside. It restores the state at entry, which a data loader may have changed since export."""
        current = Snapshot(self._module)
        self.restart()
        try:
            yield
        finally:
            self.restart()
            current.restore()

    @staticmethod
    @contextmanager
    def borrowed_together(modules: Mapping[str, "EagerModule"]) -> Iterator[dict[str, "EagerModule"]]:
        """The same modules with one record of their state, so that each restarts all and knows all changes."""
        with ExitStack() as stack:
            for each in modules.values():
                stack.enter_context(each.borrowed())
            initial = Snapshot(*(each._module for each in modules.values()))
            stack.callback(initial.restore)
            yield {name: EagerModule(each._module, each._device, initial) for name, each in modules.items()}

    def restart(self) -> None:
        self._initial.restore()

    def changes(self) -> list[str]:
        """The attributes that the calls since the start have changed."""
        return self._initial.changes()

    def __call__(self, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to(self._device, copy=True), (args, kwargs))
        with _as_exported(), frozen_scales(self._module), self._initial.watching():
            return self._module(*args, **kwargs)


@contextmanager
def _as_exported() -> Iterator[None]:
    """Turns off what the export does not use, such as attention's fast path, which zeroes padded tokens."""
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with (
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
            torch.compiler.set_stance("force_eager"),
            warnings.catch_warnings(action="ignore"),  # the export has already shown them
        ):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
