"""Calls of functions that are not in the graph, such as a user's C."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..dtypes import Array
from ..errors import TosaError
from ..tensors import TensorType
from .base import LibraryOp

Meaning: TypeAlias = Callable[..., Sequence[Array]]
_MEANINGS: dict[str, Meaning] = {}


@dataclass(frozen=True)
class ExternalCall(LibraryOp):
    """Calls the function of that name. `arguments` are numbers, with None in the place of each operand.

    A graph holds only the name, so that reading one never runs code.
    """

    function: str
    arguments: Sequence[float | None]
    operands = "floats and 32-bit integers as its arguments, and one operand for each null among them"

    @staticmethod
    def define(function: str, meaning: Meaning) -> None:
        """Lets every interpreter in this process compute the function, from arrays and numbers to a list of arrays."""
        _MEANINGS[function] = meaning

    def fits(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> bool:
        numbers = [each for each in self.arguments if each is not None]
        is_named = re.fullmatch(r"[A-Za-z_]\w*", self.function, re.ASCII) is not None
        are_numbers = all(isinstance(each, float) or -(2**31) <= each < 2**31 for each in numbers)
        return is_named and are_numbers and len(self.arguments) == len(numbers) + len(operands)

    def run(self, arrays: Sequence[Array], results: Sequence[TensorType]) -> list[Array]:
        if self.function not in _MEANINGS:
            raise TosaError(f"only the process that compiled it, and the firmware, know the function {self.function}")
        operands = iter(arrays)
        return list(_MEANINGS[self.function](*(next(operands) if each is None else each for each in self.arguments)))
