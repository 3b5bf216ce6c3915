"""What each operator computes."""

from . import conversion, elementwise, movement, pools, products, reduction, rescale

KERNELS = {
    op: kernel
    for module in (conversion, elementwise, movement, pools, products, reduction, rescale)
    for op, kernel in module.KERNELS.items()
}
