"""The choices between lowerings that compute the same."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self


@dataclass(frozen=True)
class Strategy:
    """Each field picks one of two ways. The defaults win on most models; a back end's estimate can decide instead."""

    fold_strides: bool = True
    """A strided convolution over few channels reads neighbouring pixels as channels."""
    sum_by_convolution: bool = True
    """Sums across pixels are depthwise convolutions rather than REDUCE_SUM."""
    maximum_by_halving: bool = True
    """A maximum over the last axis compares halves rather than using REDUCE_MAX."""
    rows_as_height: bool = False
    """A linear layer's rows run down the image rather than across it, so that Vela can cascade them."""
    pair_pixels: bool = True
    """A 1x1 convolution over a depth that suits the NPU badly takes two pixels at once."""

    def at(self, node: str) -> "Strategy":
        """The choices for the node of that name."""
        return self

    def everywhere(self, field: str, value: bool) -> Self:
        return replace(self, **{field: value})


@dataclass(frozen=True)
class LayerStrategy(Strategy):
    """A strategy with exceptions. Each is the name of a node, and the field that is reversed for it."""

    exceptions: frozenset[tuple[str, str]] = frozenset()

    def at(self, node: str) -> Strategy:
        own = [field for name, field in self.exceptions if name == node]
        return reduce(lambda chosen, field: chosen.everywhere(field, not getattr(self, field)), own, self)

    def everywhere(self, field: str, value: bool) -> Self:
        others = frozenset(exception for exception in self.exceptions if exception[1] != field)
        return replace(super().everywhere(field, value), exceptions=others)
