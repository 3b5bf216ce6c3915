"""The exception of this package."""


class LayoutError(ValueError):
    """A shape, a permutation or a graph that has no meaning, or no form of the kind that was asked for."""
