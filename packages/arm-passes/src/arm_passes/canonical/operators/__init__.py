"""One module for each family of operators. Importing a module registers its rules with the builder."""

from arm_passes.canonical.operators import (  # noqa: F401
    arithmetic,
    complex_numbers,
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
