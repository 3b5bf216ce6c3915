"""Bounds on the work that a file, a text or a graph can ask for."""

MAX_NESTING = 32
"""Control-flow graphs inside one another. Level 8k allows six."""

MAX_RANK = 32
"""Dimensions of a tensor. Level 8k allows six."""

MAX_ELEMENTS = 2**31 - 1
"""Elements of a tensor."""

MAX_RESOLVED_BODIES = 4096
"""Static graphs that resolving may make of the bodies of control flow, one for each body and its operands' shapes."""

MAX_SHAPE_LENGTH = 1024
"""Numbers in a shape that operators join. Level 8k allows sixteen."""

MAX_ITERATIONS = 100_000
"""The default number of loop iterations and branches that one run may take, all together."""
