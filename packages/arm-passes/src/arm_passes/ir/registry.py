"""The one way in which a function is registered for operators: a decorator, in a module that is found by itself."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torch._ops import OpOverloadPacket

from arm_passes.ir.nodes import Operator

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class Registry(dict[Operator, Callable[..., R]]):
    """One function for each of some operators."""

    def register(self, *ops: Operator, with_operator: bool = False) -> Callable[[F], F]:
        """`with_operator` passes the function the operator, before its other arguments."""

        def add(function: F) -> F:
            for op in overloads_of(*ops):
                assert op not in self, f"{op} is registered twice"
                self[op] = functools.partial(function, op) if with_operator else function
            return function

        return add


def overloads_of(*ops: Operator) -> set[Operator]:
    """`ops`, with every overload in place of a packet such as `aten.add`."""
    packets = {op for op in ops if isinstance(op, OpOverloadPacket)}
    return {*ops, *(getattr(packet, name) for packet in packets for name in packet.overloads())} - packets


def import_modules(package: str, path: Iterable[str]) -> None:
    for module in pkgutil.iter_modules(path):
        importlib.import_module(f"{package}.{module.name}")
