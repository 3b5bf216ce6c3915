"""Bounds on the work that a file, a text or a graph can ask for."""

MAX_NESTING = 32
"""Control-flow graphs inside one another. Level 8k allows six."""

MAX_RANK = 32
"""Dimensions of a tensor. Level 8k allows six."""

MAX_ELEMENTS = 2**31 - 1
"""Elements of a tensor."""

MAX_ITERATIONS = 100_000
"""The default number of loop iterations and branches that one run may take, all together."""
