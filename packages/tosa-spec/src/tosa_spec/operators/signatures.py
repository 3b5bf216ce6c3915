"""The combinations of element types that an operator allows, and what a specification needs for each."""

from collections.abc import Iterable
from typing import NamedTuple

from ..dtypes import DType

BOOL, SHAPE = DType.BOOL, DType.SHAPE
INT4, INT8, INT16, INT32, INT48 = DType.INT4, DType.INT8, DType.INT16, DType.INT32, DType.INT48
FP16, BF16, FP32 = DType.FP16, DType.BF16, DType.FP32

INTEGERS = (INT8, INT16, INT32)
FLOATS = (FP16, BF16, FP32)
FP8S = (DType.FP8E4M3, DType.FP8E5M2)

EITHER_PROFILE = ""

_NEEDS = {
    **dict.fromkeys(INTEGERS, "INT"),
    INT4: "int4",
    INT48: "int16",
    FP16: "FP",
    FP32: "FP",
    **{dtype: str(dtype) for dtype in (BF16, *FP8S)},
}


class Signature(NamedTuple):
    """One legal combination of element types, with the profiles and extensions that it `needs`."""

    inputs: tuple[DType, ...]
    output: DType
    accumulator: DType | None
    needs: frozenset[str]


def signature(inputs: Iterable[DType], output: DType, acc: DType | None = None, needs: str | None = None) -> Signature:
    """By default a combination needs what its floating-point types need or, with none, what its integers need."""
    inputs = tuple(inputs)
    dtypes = {*inputs, output}
    deciding = {dtype for dtype in dtypes if dtype.is_float} or dtypes
    names = needs.split() if needs is not None else [_NEEDS[dtype] for dtype in deciding if dtype in _NEEDS]
    return Signature(inputs, output, acc, frozenset(names))


def uniform(count: int, dtypes: Iterable[DType], *rest: DType, needs: str | None = None) -> list[Signature]:
    """For each type, `count` operands and a result of that type. Operands of the types in `rest` follow."""
    return [signature((*[dtype] * count, *rest), dtype, needs=needs) for dtype in dtypes]
