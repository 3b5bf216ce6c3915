"""Element types in C: what a kernel computes in, its literals, and its conversions."""

import math

import numpy as np

from exir_schema import ScalarType

ELEMENT_TYPES = tuple(
    map(ScalarType.from_dtype_name, ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"))
)
"""In the order of PyTorch's promotion."""
HALF_TYPES = tuple(map(ScalarType.from_dtype_name, ("float16", "bfloat16")))
"""These are only converted."""


def is_float(dtype: ScalarType) -> bool:
    return dtype in (ScalarType.FLOAT, ScalarType.DOUBLE)


def working_bits(dtype: ScalarType) -> int:
    return max(8 * dtype.itemsize, 32)


def working_type(dtype: ScalarType) -> str:
    """The C type of a variable that holds an element."""
    if is_float(dtype):
        return "float" if dtype is ScalarType.FLOAT else "double"
    return f"int{working_bits(dtype)}_t"


def sum_type(dtype: ScalarType) -> str:
    """The C type of sums and products. Integers are unsigned there, since C leaves a signed overflow undefined."""
    return working_type(dtype) if is_float(dtype) else f"u{working_type(dtype)}"


def limits(dtype: ScalarType) -> tuple[float, float]:
    if is_float(dtype):
        return -math.inf, math.inf
    return (0, 1) if dtype is ScalarType.BOOL else (np.iinfo(dtype.dtype_name).min, np.iinfo(dtype.dtype_name).max)


def literal(number: float, dtype: ScalarType = ScalarType.FLOAT) -> str:
    """The C for exactly what the number becomes in the type's working type."""
    if not is_float(dtype):
        half = 1 << working_bits(dtype) - 1
        whole = int(bool(number)) if dtype is ScalarType.BOOL else (int(number) + half) % (2 * half) - half
        return f"INT{working_bits(dtype)}_MIN" if whole == -half else str(whole)
    with np.errstate(over="ignore"):
        real = float(np.float32(number) if dtype is ScalarType.FLOAT else number)
    if not math.isfinite(real):
        return "NAN" if math.isnan(real) else "INFINITY" if real > 0 else "-INFINITY"
    return real.hex() + "f" * (dtype is ScalarType.FLOAT)


def converted(value: str, source: ScalarType, target: ScalarType) -> str:
    """The C expression in another type. A float saturates at 32 or 64 bits, of which a narrower type keeps the low."""
    if source in HALF_TYPES:
        return converted(f"from_{source.dtype_name}({value})", ScalarType.FLOAT, target)
    if target in HALF_TYPES:
        return f"to_{target.dtype_name}((float)({value}))"
    if target is ScalarType.BOOL:
        return f"({value}) != 0"
    if is_float(source) and not is_float(target):
        value = f"{source.dtype_name}_to_int{working_bits(target)}({value})"
    return f"(any_{target.dtype_name})({value})"
