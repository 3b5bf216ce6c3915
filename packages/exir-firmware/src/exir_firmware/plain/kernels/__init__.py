"""The C for each CPU kernel: a function takes the stock kernel's arguments, and gives templates with their operands.

Integers have the bits of PyTorch's kernel, and floats its values to rounding. No result lies in an operand's bytes.
"""

from exir_firmware.plain.kernels import elementwise, indexing, movement, products, reductions, windows
from exir_firmware.plain.kernels.kernel import Binding, Kernel, Unsupported

__all__ = ["IN_PLACE", "KERNELS", "Kernel", "Unsupported"]

IN_PLACE = ("aten::index_put_",)
KERNELS: dict[str, Binding] = {
    name if "::" in name else f"aten::{name}": binding
    for family in (elementwise, indexing, movement, products, reductions, windows)
    for name, binding in family.KERNELS.items()
}
