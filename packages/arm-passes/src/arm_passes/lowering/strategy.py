"""The choices between lowerings that compute the same."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Strategy:
    """Each field picks one of two ways. The defaults are the faster on most models."""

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
