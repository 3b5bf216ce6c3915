"""The scales that a model brings along from PT2E quantization."""

from collections.abc import Iterable

from torch.fx import Node

from arm_passes.ir.encoding import Encoding
from arm_passes.ir.nodes import aten, source_of
from arm_passes.ir.operators import Clamp, FakeQuantize

_STAY_ON_GRID = {
    *(aten.reshape.default, aten.permute.default, aten.expand.default, aten.slice.Tensor, aten.flip.default),
    *(aten.clamp.default, aten.max_pool2d.default, aten.amax.default, aten.amin.default),
    *(aten.index_select.default, aten.gather.default),
}


def given_grids(nodes: Iterable[Node]) -> dict[Node, FakeQuantize]:
    """The quantization whose grid each value is on, having at most been moved or clamped since."""
    grids: dict[Node, FakeQuantize] = {}
    for node in nodes:
        if grid := FakeQuantize.match(node):
            grids[node] = grid
        elif grids and node.target in _STAY_ON_GRID and source_of(node) in grids:
            low, high = clamp.bounds if (clamp := Clamp.match(node)) else (0, 0)
            if low <= 0 <= high:
                grids[node] = grids[source_of(node)]
    return grids


def given_encoding(grid: FakeQuantize, bits: int) -> Encoding:
    """The grid itself, or its span at another width. Unsigned grids are moved into the signed range."""
    if bits == grid.bits == 8:
        return Encoding(8, grid.scale, grid.zero_point - (grid.qmin + 128 if grid.qmax > 127 else 0))
    fits = bits == grid.bits and max(grid.zero_point - grid.qmin - 1, grid.qmax - grid.zero_point) < 32768
    return Encoding(16, grid.scale) if fits else Encoding.covering(*grid.span, bits)
