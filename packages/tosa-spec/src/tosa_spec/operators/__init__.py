"""One definition for each operator. They drive inference, verification, files and text."""

from ..enums import Op
from ..errors import TosaError
from . import control, conversion, elementwise, movement, reduction, shapes, windows
from .definition import Definition

DEFINITIONS: dict[Op, Definition] = {
    definition.op: definition
    for module in (windows, elementwise, reduction, movement, conversion, control, shapes)
    for definition in module.DEFINITIONS
}


def definition_of(op: Op) -> Definition:
    try:
        return DEFINITIONS[op]
    except KeyError:
        raise TosaError(
            f"{op} is not an operator of a graph: declare it with Graph.const, Graph.shape or Variable"
        ) from None
