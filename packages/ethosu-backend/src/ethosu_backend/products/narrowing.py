"""A factor without a zero point is one term of weights, if it never holds -128."""

from ethosu_backend.products.terms import LARGEST_WEIGHT, before_moves
from tosa_opt.editor import Editor
from tosa_opt.queries import constant
from tosa_spec import DType, Graph, Op


def narrow_factors(graph: Graph) -> None:
    """Clamps such a factor where a convolution makes it, which costs nothing. A saturated value changes by one."""
    editor = Editor(graph)
    for matmul in editor.each(Op.MATMUL):
        factor, zero_point = matmul.inputs[1], matmul.inputs[3]
        if factor.dtype is not DType.INT8 or zero_point.data is None or constant(matmul, 3):
            continue
        rescale = before_moves(factor).producer
        sums = rescale.inputs[0].producer if rescale is not None and rescale.op is Op.RESCALE else None
        if rescale is not None and sums is not None and sums.op is Op.CONV2D:
            editor.edit_output(rescale, lambda x: editor.add(Op.CLAMP, x, min_val=-LARGEST_WEIGHT, max_val=127))
    editor.finish()
