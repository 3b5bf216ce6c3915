"""The first stage: from what `torch.export` gives to a functional graph of a few core operators."""

from arm_passes.canonical.operators.quantized import is_prequantized
from arm_passes.canonical.pipeline import canonicalize, expand_for_float
from arm_passes.ir.operators import CORE_OPERATORS, UNARY_FUNCTIONS

__all__ = ["CORE_OPERATORS", "UNARY_FUNCTIONS", "canonicalize", "expand_for_float", "is_prequantized"]
