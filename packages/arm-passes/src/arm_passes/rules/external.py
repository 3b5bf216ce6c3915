"""The rule for a user's own operator that a C function computes."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
from torch._ops import OpOverload
from torch.fx import Node

from arm_passes.errors import ArmPassError
from arm_passes.ir.arrays import to_tensor
from arm_passes.ir.encoding import Array, Role
from arm_passes.ir.meta import Meta
from arm_passes.lowering.context import Lowering, Rule
from arm_passes.lowering.operands import Operand, Refused
from arm_passes.rules.library import require_library
from tosa_spec import DType, ExternalCall, TensorType, TosaError

_TYPES = {torch.float32: DType.FP32, torch.bool: DType.BOOL}
_TYPES |= {torch.int8: DType.INT8, torch.int16: DType.INT16, torch.int32: DType.INT32}
_NUMBERS = {"float": float, "int": int, "bool": int}


def external_rule(op: OpOverload, function: str) -> Rule:
    """Makes `op` a call of that function, on a device that has tosa-spec's library. On the host, `op` stands for it."""
    schema = op._schema
    odd = [each.name for each in schema.arguments if str(each.type) not in (*_NUMBERS, "Tensor")]
    if odd or schema.is_mutable or any(str(each.type) != "Tensor" for each in schema.returns):
        raise ArmPassError(
            f"a C function cannot stand for {schema}: it may take tensors, floats, ints and bools, "
            "and must return new tensors"
        )
    ExternalCall.define(function, partial(_computed, op))
    return Rule((op,), partial(_lower, function), Role.AMPLIFIES, is_required=True)


def _lower(function: str, lowering: Lowering, node: Node) -> Operand | list[Operand]:
    require_library(lowering, "calls of C")
    parameters = cast(OpOverload, node.target)._schema.arguments
    given = {each.name: each.default_value for each in parameters}
    given |= {each.name: value for each, value in zip(parameters, node.args, strict=False)} | node.kwargs
    operands, arguments = [], list[float | None]()
    for each in parameters:
        if isinstance(value := given[each.name], Node):
            _type_of(cast(torch.Tensor, Meta(value).value))
            operands.append(lowering.plain(value))
        arguments.append(None if isinstance(value, Node) else _NUMBERS[str(each.type)](value))
    made = cast(torch.Tensor | list[torch.Tensor], Meta(node).value)
    types = list(map(_type_of, made if isinstance(made, list) else [made]))
    results = lowering.emit.library(ExternalCall(function, arguments), operands, types)
    return [*results] if isinstance(made, list) else results[0]


def _type_of(tensor: torch.Tensor) -> TensorType:
    if tensor.dtype not in _TYPES:
        raise Refused(f"a C function takes and gives float32, int8, int16, int32 or bool, and not {tensor.dtype}")
    return TensorType(tuple(tensor.shape), _TYPES[tensor.dtype])


def _computed(op: OpOverload, *arguments: Array | float) -> Sequence[Array]:
    keywords = {
        each.name: to_tensor(value.copy()) if not isinstance(value, int | float) else value
        for each, value in zip(op._schema.arguments, arguments, strict=True)
    }
    try:
        results = op(**keywords)
    except Exception as error:  # It is the user's Python, and verification also gives it made-up inputs.
        raise TosaError(f"{op} fails: {error}") from error
    return [each.detach().numpy() for each in (results if isinstance(results, tuple) else [results])]
