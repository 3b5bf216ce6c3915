"""One module for each family of operators. Importing a module registers its rules with the builder."""

from arm_passes.canonical.operators import (  # noqa: F401
    arithmetic,
    control_flow,
    convolution,
    creation,
    functions,
    indexing,
    logic,
    movement,
    normalization,
    pooling,
    products,
    quantized,
    rearranging,
    recurrent,
    reductions,
    resizing,
)
