"""The combinations of element types that an operator allows, and what a specification needs for each."""

from collections.abc import Iterable
from typing import NamedTuple

from ..dtypes import BLOCK_SCALED, DType

BOOL, SHAPE = DType.BOOL, DType.SHAPE
INT4, INT8, INT16, INT32, INT48 = DType.INT4, DType.INT8, DType.INT16, DType.INT32, DType.INT48
FP16, BF16, FP32 = DType.FP16, DType.BF16, DType.FP32

INTEGERS = (INT8, INT16, INT32)
FLOATS = (FP16, BF16, FP32)
FP8S = (DType.FP8E4M3, DType.FP8E5M2)
INT64, SCALE = DType.INT64, DType.FP8UE8M0
SCALED = tuple(BLOCK_SCALED.values())
SCALED_ELEMENTS = tuple(BLOCK_SCALED)

EITHER_PROFILE = ""
VERSION_1_1 = "1.1"
"""Stands among the profiles and extensions that a signature needs."""

_NEEDS = {
    **dict.fromkeys(INTEGERS, "INT"),
    INT4: "int4",
    INT48: "int16",
    FP16: "FP",
    FP32: "FP",
    **{dtype: str(dtype) for dtype in (BF16, *FP8S)},
}
_EXTENSIONS_OF_1_1 = {
    INT64: "int64",
    **{dtype: "mxfp" for dtype in (SCALE, *SCALED, *SCALED_ELEMENTS) if dtype not in FP8S},
}


class Signature(NamedTuple):
    """One legal combination of element types, with the profiles and extensions that it `needs`."""

    inputs: tuple[DType, ...]
    output: DType
    accumulator: DType | None
    needs: frozenset[str]


def signature(inputs: Iterable[DType], output: DType, acc: DType | None = None, needs: str | None = None) -> Signature:
    """By default a combination needs what its floating-point types need or, with none, what its integers need.

    A type of TOSA 1.1 always needs its extension.
    """
    inputs = tuple(inputs)
    dtypes = {*inputs, output}
    deciding = {dtype for dtype in dtypes if dtype.is_float} or dtypes
    names = needs.split() if needs is not None else [_NEEDS[dtype] for dtype in deciding if dtype in _NEEDS]
    added = [_EXTENSIONS_OF_1_1[dtype] for dtype in dtypes if dtype in _EXTENSIONS_OF_1_1]
    return Signature(inputs, output, acc, frozenset([*names, *added, *[VERSION_1_1] * bool(added)]))


def since_1_1(signatures: Iterable[Signature]) -> list[Signature]:
    """Combinations that an operator of TOSA 1.0 gained in 1.1. They go last, since the first that fits is taken."""
    return [each._replace(needs=each.needs | {VERSION_1_1}) for each in signatures]


def with_scales(inputs: Iterable[DType], output: DType) -> Signature:
    """A combination in which scales are operands or results of their own. Its FP8 needs only `mxfp`."""
    inputs = tuple(inputs)
    return signature(inputs, output, needs="mxfp bf16" if BF16 in (*inputs, output) else "mxfp")


def uniform(count: int, dtypes: Iterable[DType], *rest: DType, needs: str | None = None) -> list[Signature]:
    """For each type, `count` operands and a result of that type. Operands of the types in `rest` follow."""
    return [signature((*[dtype] * count, *rest), dtype, needs=needs) for dtype in dtypes]
