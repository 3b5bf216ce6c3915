"""What each operator computes."""

from ..enums import Op
from . import conversion, elementwise, movement, pools, products, reduction, rescale
from .kernel import Kernel

KERNELS: dict[Op, Kernel] = {
    op: kernel
    for module in (conversion, elementwise, movement, pools, products, reduction, rescale)
    for op, kernel in module.KERNELS.items()
}
