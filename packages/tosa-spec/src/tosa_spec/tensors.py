"""The types of tensors, and the variables that hold a tensor from one run to the next."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from .dtypes import BLOCK, UNKNOWN, Array, DType, Shape
from .errors import TosaError
from .limits import MAX_ELEMENTS, MAX_RANK


def may_equal(first: Shape, second: Shape) -> bool:
    """Whether two shapes are equal, or can be once their unknown axes have sizes."""
    return first == second or (
        len(first) == len(second) and all(a == b or UNKNOWN in (a, b) for a, b in zip(first, second, strict=True))
    )


class TensorType(NamedTuple):
    """A shape, in which an unknown axis is -1, and an element type."""

    shape: Shape
    dtype: DType

    def check_limits(self) -> None:
        """Refuse a tensor that this package does not handle."""
        if len(self.shape) > MAX_RANK:
            raise TosaError(f"rank {len(self.shape)} exceeds the limit of {MAX_RANK}")
        if self.dtype is DType.SHAPE and len(self.shape) != 1:
            raise TosaError(f"a shape has rank 1, unlike {self}")
        if min(self.shape, default=0) < (0 if self.dtype is DType.SHAPE else UNKNOWN):
            raise TosaError(f"{self} has a negative dimension")
        if abs(prod(filter(None, self.shape))) > MAX_ELEMENTS:
            raise TosaError(f"{self} exceeds the limit of {MAX_ELEMENTS} elements")
        if self.dtype.is_block_scaled and not self.has_whole_blocks:
            raise TosaError(f"the last axis of {self} must be a multiple of {BLOCK}")

    @property
    def has_whole_blocks(self) -> bool:
        return bool(self.shape) and (self.shape[-1] == UNKNOWN or self.shape[-1] % BLOCK == 0)

    def may_equal(self, other: "TensorType") -> bool:
        return self.dtype is other.dtype and may_equal(self.shape, other.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join('?' if size == UNKNOWN else str(size) for size in self.shape)}]"


@dataclass(eq=False, slots=True)
class Variable:
    """State that outlives a run. VARIABLE_READ and VARIABLE_WRITE hold it in their `variable` attribute."""

    name: str
    shape: Shape
    dtype: DType
    initial: Array | None = None

    def __post_init__(self) -> None:
        self.shape = tuple(self.shape)
        if self.dtype is DType.SHAPE:
            raise TosaError(f"variable '{self.name}' must be a tensor, not a shape")
        if UNKNOWN in self.shape:
            raise TosaError(f"variable '{self.name}' must have a static shape, unlike {self.type}")
        if self.initial is not None:
            self.initial = self.dtype.array(self.initial)
            if self.initial.shape != self.shape:
                raise TosaError(f"variable '{self.name}' is {self.type}, but starts as {list(self.initial.shape)}")

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)
