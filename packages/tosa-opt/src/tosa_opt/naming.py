"""Names values `location.number`, so that a back end's layers can be traced to the operators that they came from."""

import itertools
import re

from tosa_spec import DType, Graph, Op, Value

_FUSED = (Op.RESCALE, Op.CLAMP, Op.TABLE, Op.RESHAPE, Op.TRANSPOSE)
_NAME = re.compile(r"[^.]*\.\d+")


def name_after_locations(graph: Graph) -> None:
    """Renames every result in place.

    A layer is named after its last tensor, so what is fused into an operator takes that operator's location.
    """
    numbers = itertools.count()
    for body in graph.nested():
        users, owners = body.users(), dict[Value, str]()
        for operator in body.operators:
            is_fused = operator.op in _FUSED and len(users[operator.inputs[0]]) == 1
            widens = operator.op is Op.RESCALE and operator.outputs[0].dtype is DType.INT32
            owner = owners.get(operator.inputs[0]) if is_fused and not widens else None
            location = owner or operator.label.replace(".", "_")
            for value in operator.outputs:
                value.name = f"{location}.{next(numbers)}"
                if owner or operator.op not in _FUSED:
                    owners[value] = location


def value_behind(tensor: str) -> str:
    """The name of the value that a back end's tensor holds. A back end may only append to a name."""
    return found[0] if (found := _NAME.match(tensor)) else tensor


def location_behind(tensor: str) -> str:
    return tensor.partition(".")[0]
