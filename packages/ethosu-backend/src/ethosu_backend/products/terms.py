"""An operand's values as weights, which have no zero point and lie between -127 and 127."""

from collections import defaultdict

import numpy as np

from tosa_opt import Array, value_behind
from tosa_spec import Graph, Op, Value

LARGEST_WEIGHT = 127
_INT8 = range(-128, 128)
_MOVERS = (Op.RESHAPE, Op.TRANSPOSE, Op.SLICE, Op.TILE, Op.REVERSE, Op.IDENTITY)


class Factors:
    """What the second operands of a graph's MATMULs can hold."""

    def __init__(self, graph: Graph) -> None:
        self._named = defaultdict[str, list[Value]](list)
        for value in (value for operator in graph.operators for value in operator.outputs):
            self._named[value.name].append(value)

    def values(self, layer: str) -> range:
        """For the MATMUL behind a layer of Vela's, which is named after the last tensor that it writes."""
        match self._named.get(layer) or self._named.get(value_behind(layer)):
            case [value]:
                while value.producer is not None and value.producer.op in (*_MOVERS, Op.RESCALE):
                    value = value.producer.inputs[0]
                if value.producer is not None and value.producer.op is Op.MATMUL:
                    return _possible(value.producer.inputs[1])
        return _INT8


def term_tables(zero_point: int, values: range) -> list[bytes]:
    """The fewest tables whose weights add up to each of the values less the zero point. Their entries are codes."""
    rest, tables = np.clip(_INT8, values[0], values[-1]) - zero_point, list[bytes]()
    while rest.any() or not tables:
        term = np.clip(rest, -LARGEST_WEIGHT, LARGEST_WEIGHT)
        tables.append(_codes(term).tobytes())
        rest = rest - term
    return tables


def _codes(weights: Array) -> Array:
    """A weight is stored as its magnitude above a sign bit."""
    return np.asarray(2 * np.abs(weights) + (weights < 0), np.uint8)


def before_moves(value: Value) -> Value:
    while value.producer is not None and value.producer.op in _MOVERS:
        value = value.producer.inputs[0]
    return value


def _possible(moved: Value) -> range:
    value = before_moves(moved)
    maker = value.producer
    if maker is not None and maker.op is Op.CLAMP:
        return range(maker.integer("min_val"), maker.integer("max_val") + 1)
    known = maker.inputs[1].data if maker is not None and maker.op is Op.TABLE else value.data
    return _INT8 if known is None else range(int(known.min()), int(known.max()) + 1)
