"""What each operator computes."""

from . import conversion, elementwise, movement, pools, products, reduction

KERNELS = {
    op: kernel
    for module in (conversion, elementwise, movement, pools, products, reduction)
    for op, kernel in module.KERNELS.items()
}
