"""What the stock runtime's kernels take. They abort on a value of another type, so the verifier needs to know."""

from collections.abc import Mapping
from importlib.resources import files
from types import MappingProxyType
from typing import TypeAlias

from exir_schema.errors import ExirError
from exir_schema.plan import Operator
from exir_schema.values import (
    Bool,
    BoolList,
    Double,
    DoubleList,
    Int,
    IntList,
    Null,
    OptionalTensorList,
    String,
    Tensor,
    TensorList,
)

Kernels: TypeAlias = Mapping[str, tuple[str, ...]]

_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    "Tensor": (Tensor,),
    "Tensor[]": (TensorList,),
    "Tensor?[]": (OptionalTensorList,),
    "Scalar": (Int, Double, Bool),
    "int": (Int,),
    "float": (Double,),
    "bool": (Bool,),
    "str": (String,),
    "int[]": (IntList,),
    "float[]": (DoubleList,),
    "bool[]": (BoolList,),
}


def _load() -> Kernels:
    lines = files(__package__).joinpath("stock_kernels.txt").read_text("ascii").splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return MappingProxyType({name: tuple(arguments) for name, *arguments in rows})


STOCK_KERNELS = _load()
"""For each kernel, such as `aten::add.out`, the type of each of a KernelCall's `args`, the return value included.

A type ends in `?` if it may be Null, and in `!` if the kernel writes to it.
"""


def value_types(argument: str) -> tuple[type, ...]:
    """The kinds of value that can stand for an argument of this type."""
    types = _VALUE_TYPES.get(argument.rstrip("?!"))
    if types is None:
        raise ExirError(f"{argument!r} is not an argument type; use one of {', '.join(_VALUE_TYPES)}")
    return (*types, Null) if argument.endswith("?") else types


def is_functional(operator: Operator) -> bool:
    """Whether an operator that is not a known kernel names a variant that returns a new tensor.

    Others may be out variants from a kernel library that the firmware links.
    """
    if "out" in operator.overload or operator.name.endswith("_"):
        return False
    if operator.name in _OUT_VARIANTS:
        return not operator.overload.endswith(("values", "grad_input", "_max", "_min"))
    return operator.name.startswith("aten::") and operator.overload in ("", "default", "Tensor", "Scalar")


_OUT_VARIANTS = {name.partition(".")[0] for name, arguments in STOCK_KERNELS.items() if "Tensor!" in arguments}
