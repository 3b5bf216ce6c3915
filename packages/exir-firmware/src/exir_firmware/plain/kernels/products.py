"""Kernels that join each row of one matrix with each of another: products and distances."""

import math

from exir_firmware.plain.kernels.formula import PRODUCT, Formula, copy
from exir_firmware.plain.kernels.kernel import Binding, Kernel
from exir_firmware.plain.views import View

_ADD_PRODUCT = Formula("a + alpha * b * c", "({u})a + ({u})alpha * ({u})b * ({u})c")
# For a norm's p: what adds a pair of elements, and what makes a distance of the total.
_DISTANCES = {
    0: ("a + (b != c)", None),
    1: ("a + fabs{f}(b - c)", None),
    2: ("a + (b - c) * (b - c)", "sqrt{f}(a)"),
    math.inf: ("fmax{f}(a, fabs{f}(b - c))", None),
}
_ANY_DISTANCE = "a + pow{f}(fabs{f}(b - c), p)", "pow{f}(a, 1 / p)"


def _add_product(x: View, y: View, alpha: float, out: View) -> Kernel:
    spread = out.unsqueezed(-2).broadcast([*x.shape, out.shape[-1]])
    return _ADD_PRODUCT.into(spread, a=spread, b=x.unsqueezed(-1), c=y.unsqueezed(-3), alpha=alpha)


def _multiply(x: View, y: View, out: View) -> list[Kernel]:
    return [copy(0, out), _add_product(x, y, 1, out)]


def _addmm(bias: View, x: View, y: View, beta: float, alpha: float, out: View) -> list[Kernel]:
    """With a `beta` of zero, even a NaN in the bias is ignored."""
    return [PRODUCT.into(out, a=bias, b=beta) if beta else copy(0, out), _add_product(x, y, alpha, out)]


def _cdist(x: View, y: View, p: float, _mode: int | None, out: View) -> list[Kernel]:
    step, root = _DISTANCES.get(p, _ANY_DISTANCE)
    spread = out.unsqueezed(-1).broadcast([*out.shape, x.shape[-1]])
    total = Formula(step).into(spread, a=spread, b=x.unsqueezed(-2), c=y.unsqueezed(-3), p=p)
    return [copy(0, out), total, *([Formula(root).into(out, a=out, p=p)] if root else [])]


KERNELS: dict[str, Binding] = {
    "mm.out": _multiply,
    "bmm.out": _multiply,
    "addmm.out": _addmm,
    "_cdist_forward.out": _cdist,
}
