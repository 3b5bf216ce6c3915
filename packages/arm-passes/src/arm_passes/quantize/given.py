"""The scales that a model brings along from PT2E quantization."""

from collections.abc import Iterable

from torch.fx import Node

from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Encoding
from arm_passes.ir.operators import FakeQuantize


def given_grids(nodes: Iterable[Node]) -> dict[Node, FakeQuantize]:
    """The quantization whose grid each value is on, having only been copied or clamped since."""
    grids: dict[Node, FakeQuantize] = {}
    for node in nodes:
        call = Call.of(node)
        if isinstance(call, FakeQuantize):
            grids[node] = call
        elif grids and call.copies_zero and all(source in grids for source in call.data):
            first, *others = (grids[source] for source in call.data)
            grids |= {node: first} if all(other.grid == first.grid for other in others) else {}
    return grids


def given_encoding(grid: FakeQuantize, bits: int) -> Encoding:
    """The grid itself, or its span at another width. Unsigned grids are moved into the signed range."""
    if bits == grid.bits == 8:
        return Encoding(8, grid.scale, grid.zero_point - (grid.qmin + 128 if grid.qmax > 127 else 0))
    fits = bits == grid.bits and max(grid.zero_point - grid.qmin - 1, grid.qmax - grid.zero_point) < 32768
    return Encoding(16, grid.scale) if fits else Encoding.covering(*grid.span, bits)
