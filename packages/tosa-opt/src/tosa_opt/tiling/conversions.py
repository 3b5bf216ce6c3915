"""Whether the conversion of an input or an output, which holds that tensor twice, sets the peak of SRAM."""

from collections.abc import Sequence

import numpy as np

from tosa_opt.backends.results import Partition
from tosa_spec import Graph, Op, Operator, Value

_CONVERSIONS = (Op.RESHAPE, Op.TABLE, Op.RESCALE, Op.CLAMP, Op.TILE)
_SHARE_FOR_TILES = 1 / 4
_LEAST_GAIN = 4096


def sram_without_conversions(partitions: Sequence[Partition]) -> int | None:
    """A limit that tiling the conversions may meet, or None if there is little to gain."""
    others, peak = 0, max((each.estimate.sram for each in partitions if each.estimate), default=0)
    for partition in partitions:
        converted = _converted(partition.graph)
        others = max([others, *(used for value, used in partition.sram_by_value().items() if value not in converted)])
    limit = others + int((peak - others) * _SHARE_FOR_TILES)
    return limit if others and peak - limit >= max(_LEAST_GAIN, peak // 8) else None


def _converted(graph: Graph) -> set[Value]:
    """The inputs in other layouts or types, and the outputs from their first transpose on."""
    found = set(graph.inputs)
    for operator in graph.operators:
        if (operator.op in _CONVERSIONS or _moves_data(operator)) and operator.inputs[0] in found:
            found.update(operator.outputs)
    for value in graph.outputs:
        path: list[Value] = []
        while (producer := value.producer) is not None and (producer.op in _CONVERSIONS or _moves_data(producer)):
            path.append(value)
            found.update(path if _moves_data(producer) else ())
            value = producer.inputs[0]
    return found


def _moves_data(operator: Operator) -> bool:
    """The layout stage writes some transposes as convolutions, each of whose outputs picks one value."""
    if operator.op is not Op.CONV2D or (weights := operator.inputs[1].data) is None:
        return operator.op is Op.TRANSPOSE
    return bool(np.count_nonzero(weights) == np.count_nonzero(weights == 1) == len(weights))
