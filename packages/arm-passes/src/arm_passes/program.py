"""The functions that read, extend and run a program's graph, for passes and back ends."""

from arm_passes.ir.evaluation import Memory, Observer, evaluate, stateful
from arm_passes.ir.graph import (
    add_call,
    add_constant,
    bodies_of,
    body_of,
    new_module,
    outputs_of,
    placeholders_of,
    remove_dead_code,
)
from arm_passes.ir.inference import infer, map_tensors, meta_tensor, signature_of, type_of, without_data
from arm_passes.ir.nodes import COND, WHILE_LOOP, Operator, constant_of, value_of
from arm_passes.ir.program import Program, State

__all__ = ["COND", "WHILE_LOOP", "Observer", "Operator", "Program", "State", "constant_of", "evaluate", "value_of"]
__all__ += ["add_call", "add_constant", "bodies_of", "body_of", "new_module", "outputs_of", "placeholders_of"]
__all__ += [
    "Memory",
    "infer",
    "map_tensors",
    "meta_tensor",
    "remove_dead_code",
    "signature_of",
    "stateful",
    "type_of",
    "without_data",
]
