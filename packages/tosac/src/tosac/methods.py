"""Calls the methods of a compiled program on the host."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tosa_opt import Backend
from tosac.errors import TosacError
from tosac.guard import translated
from tosac.pipeline import Outcome
from tosac.runtime import HostRunner, host_runners, payload_runners


class Runners:
    """Two loaded copies of a program, each with one state for all its methods."""

    def __init__(self, outcomes: Sequence[Outcome], backends: Sequence[Backend]) -> None:
        self._program, self._backends = outcomes[0].program, backends
        self._graphs = {outcome.method: [each.graph for each in outcome.partitions] for outcome in outcomes}
        self.lock = threading.RLock()

    @cached_property
    def of_graphs(self) -> dict[str, HostRunner]:
        return host_runners(self._program, self._graphs)

    @cached_property
    def of_payloads(self) -> dict[str, HostRunner]:
        return payload_runners(self._program, self._graphs, self._backends)

    def reset(self) -> None:
        with self.lock:
            for runners in filter(None, map(vars(self).get, ("of_graphs", "of_payloads"))):
                next(iter(runners.values())).reset()


class CompiledMethod:
    """Call it like `CompiledModel.run`. If it has several sizes, the shapes of the inputs choose one."""

    def __init__(self, name: str, sizes: Sequence[Outcome], runners: Runners) -> None:
        self.name, self._sizes, self._runners = name, sizes, runners

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return self._call(lambda: self._runners.of_graphs, args, kwargs)

    def simulate(self, /, *args: object, **kwargs: object) -> object:
        """Calls the method with each delegate executing its payload, as `CompiledModel.simulate` does."""
        return self._call(lambda: self._runners.of_payloads, args, kwargs)

    def _call(
        self, runners: Callable[[], Mapping[str, HostRunner]], args: tuple[object, ...], kwargs: dict[str, object]
    ) -> object:
        args, kwargs = tree_map_only(np.ndarray, lambda array: torch.from_numpy(array.copy()), (args, kwargs))
        with translated(), self._runners.lock:
            outcome = self._sized(args, kwargs)
            runner, convention = runners()[outcome.method], outcome.convention
            return convention.unflatten_outputs(runner.run(convention.flatten_inputs(args, kwargs)))

    def _sized(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Outcome:
        try:
            leaves = tree_leaves(self._sizes[0].convention.in_spec.flatten_up_to((args, kwargs)))
        except ValueError:  # flatten_inputs says how the arguments should be arranged
            return self._sizes[0]
        shapes = [tuple(leaf.shape) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        for outcome in self._sizes:
            if len(self._sizes) == 1 or shapes == [port.shape for port in outcome.inputs]:
                return outcome
        sizes = (", ".join(f"{port.name} {port.shape}" for port in outcome.inputs) for outcome in self._sizes)
        raise TosacError(
            f"No size of {self.name} takes {', '.join(map(str, shapes))}. It is compiled for {'; or '.join(sizes)}. "
            "Pad the inputs to one of those, or compile for this size too."
        )

    def __repr__(self) -> str:
        return f"<CompiledMethod {self.name}>"


class Methods(dict[str, CompiledMethod]):
    """The model's methods, as the program names them. The name of one with several sizes finds them all."""

    def __init__(self, outcomes: Sequence[Outcome], runners: Runners) -> None:
        super().__init__({outcome.method: CompiledMethod(outcome.method, [outcome], runners) for outcome in outcomes})
        self._outcomes, self._runners = outcomes, runners

    def __missing__(self, name: str) -> CompiledMethod:
        if sizes := [outcome for outcome in self._outcomes if outcome.family == name]:
            return CompiledMethod(name, sizes, self._runners)
        raise NoSuchMethod(f"The program has no method {name!r}. It has {', '.join(self)}.")


class NoSuchMethod(TosacError, KeyError):
    """Both a user's mistake and a dictionary's missing key."""

    def __str__(self) -> str:
        return str(self.args[0])
