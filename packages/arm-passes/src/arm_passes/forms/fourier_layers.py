"""Layers whose weights are a windowed Fourier basis, which is how models avoid complex numbers, become FFTs."""

import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.canonical.fast_fourier import prefers_fft, short_time
from arm_passes.forms.base import FormPass
from arm_passes.ir.nodes import aten, data_of, shape_of
from arm_passes.ir.operators import Conv, Layer

# Of the largest weight, for each sample of a frame. A basis from float32 angles is that far off at the largest.
_TOLERANCE = 2.0**-20


class FourierLayersPass(FormPass):
    """Takes a layer whose outputs are the real parts of all bins, or the imaginary parts, or one after the other."""

    target_ops = Layer.targets

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        layer = Layer.of(node)
        if (rows := _basis(layer)) is None or not prefers_fft(self.devices, size := rows.shape[1], layer.x):
            return None
        hop, padding = (layer.stride[1], layer.padding[1]) if isinstance(layer, Conv) else (size, 0)
        # The first real part is the window itself. A layer with only imaginary parts has a sibling with those.
        windows = make.remembered(("windows", layer.x, size), lambda: _first_rows(layer.x, size))
        matches = ((window, parts) for window in windows if (parts := _parts_in(rows, window)))
        if (match := next(matches, None)) is None:
            return None
        window, parts = match

        def spectra() -> list[Node]:
            wave = make.reshape(layer.x, [-1, shape_of(layer.x)[-1]])
            return short_time(make, make(aten.constant_pad_nd.default, wave, [padding] * 2, 0), window, hop)

        both = make.remembered(("spectra", layer.x, id(window), hop, padding), spectra)
        y = make(aten.cat.default, [make(aten.mul.Tensor, both[part], sign) for part, sign in parts], 2)
        y = y if layer.bias is None else make(aten.add.Tensor, y, layer.bias)
        return make.reshape(make.permute(y, [0, 2, 1]) if isinstance(layer, Conv) else y, shape_of(node))


def _basis(layer: Layer) -> Tensor | None:
    """The float weights as (outputs, samples), if each output weighs a run of samples of one signal."""
    if layer.constants is None or layer.weight_scales is not None:
        return None
    if isinstance(layer, Conv):
        is_plain = not layer.transposed and layer.dilation[1] == 1 and not layer.padding[0]
        if not (is_plain and tuple(shape_of(layer.x)[1:3]) == tuple(shape_of(layer.weight)[1:3]) == (1, 1)):
            return None
    return data_of(layer.weight).detach().flatten(1)


def _first_rows(x: Node, size: int) -> list[Tensor]:
    bases = (_basis(layer) for user in x.users if (layer := Layer.match(user)))
    return [rows[0] for rows in bases if rows is not None and rows.shape[1] == size and rows[0].any()]


def _parts_in(rows: Tensor, window: Tensor) -> list[tuple[int, int]] | None:
    """For each block of rows, which part of the spectrum it gives, and with which sign."""
    bins = len(window) // 2 + 1
    if len(rows) not in (bins, 2 * bins):
        return None
    parts, found = torch.view_as_real(torch.fft.rfft(window.diag())).permute(2, 1, 0), []
    tolerance = _TOLERANCE * len(window) * window.abs().max()
    for block in rows.split(bins):
        errors = {(part, sign): (block - sign * parts[part]).abs().max() for part in (0, 1) for sign in (1, -1)}
        found += [key for key, error in errors.items() if error <= tolerance][:1]
    return found if len(found) * bins == len(rows) else None
