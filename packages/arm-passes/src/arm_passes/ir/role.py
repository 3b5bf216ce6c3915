"""What quantization must know of an operator."""

from enum import Enum, auto


class Role(Enum):
    """What an operator needs of its operands' encodings."""

    MOVES = auto()
    """Copies elements: operands share the result's encoding."""
    SELECTS = auto()
    """Clamps or picks by order: operands may saturate outside the result's range."""
    COMPUTES = auto()
    """Operands are as wide as the result."""
    MULTIPLIES = auto()
    """Runs on the MAC array: operands are 8-bit, unless the precision is a16w8."""
    AMPLIFIES = auto()
    """Magnifies its operands' errors, so they are 16-bit."""
