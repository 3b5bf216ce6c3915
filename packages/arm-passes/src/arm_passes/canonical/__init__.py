"""The first stage: from what `torch.export` gives to a functional graph of a few core operators."""

from arm_passes.canonical.core import CORE_OPERATORS
from arm_passes.canonical.operators.functions import UNARY_FUNCTIONS
from arm_passes.canonical.operators.quantized import is_prequantized
from arm_passes.canonical.pipeline import canonicalize, expand_for_float

__all__ = ["CORE_OPERATORS", "UNARY_FUNCTIONS", "canonicalize", "expand_for_float", "is_prequantized"]
