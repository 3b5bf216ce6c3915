"""ETRecord: the zip file from which ExecuTorch's Inspector learns the source of each instruction in an ETDump.

The Inspector goes from an instruction to debug handles, and from those to the nodes of a serialized exported program.
It reads only their names and metadata, so the program written here is a list of operators without operands or weights.
"""

import io
import json
import re
import zipfile
from collections.abc import Sequence
from typing import NamedTuple

from exir_schema.errors import ExirError
from exir_schema.plan import DelegateCall, ExecutionPlan, Frame
from exir_schema.program import FORWARD

_GRAPH = f"edge_dialect_exported_program/{FORWARD}"
_SCHEMA_VERSION = {"major": 5, "minor": 6}


class SourceOperator(NamedTuple):
    """An operator of the model. `target` is an overload such as "aten.add.Tensor", with its required `parameters`."""

    name: str
    target: str
    parameters: Sequence[str]
    module: str
    module_type: str
    frames: Sequence[Frame]


def serialize_etrecord(plan: ExecutionPlan, sources: Sequence[Sequence[SourceOperator]]) -> bytes:
    """The record of one method. `sources` has, for each of its instructions, the operators that it carries out.

    The Inspector knows only a method called `forward`, so the record has that name whatever the method's is.
    """
    instructions = [each.instr_args for chain in plan.chains for each in chain.instructions]
    if len(sources) != len(instructions):
        raise ExirError(f"{plan.name} has {len(instructions)} instructions, but there are sources for {len(sources)}")
    nodes: list[dict[str, object]] = []
    handles: dict[int, list[int]] = {}
    for index, operators in enumerate(sources):
        for operator in operators:
            handles.setdefault(index, []).append(handle := len(nodes) + 1)
            nodes.append(_node(operator, handle))
    delegates = {
        index: {"name": plan.delegates[each.delegate_index].id, "delegate_map": {}}
        for index, each in enumerate(instructions)
        if isinstance(each, DelegateCall)
    }
    files = {
        "ETRECORD_V0": "",
        _GRAPH: json.dumps(_exported_program(nodes)),
        **{f"{_GRAPH}_{part}": "" for part in ("state_dict", "constants", "example_inputs")},
        "debug_handle_map": json.dumps({FORWARD: handles}),
        "delegate_map": json.dumps({FORWARD: delegates}),
        "instruction_id_to_num_outs_map": json.dumps({FORWARD: {}}),
    }
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)  # a bare ZipInfo has a fixed date
    return data.getvalue()


def _node(operator: SourceOperator, handle: int) -> dict[str, object]:
    lines = (f'File "{f.filename}", line {f.lineno}, in {f.name}\n    {f.context}' for f in operator.frames)
    metadata = {"debug_handle": str(handle), "stack_trace": "\n".join(lines)}
    if operator.module or operator.module_type:
        # The reader splits this field at commas and semicolons, and counts its brackets.
        fields = operator.module, operator.module, operator.module_type
        metadata["nn_module_stack"] = ",".join(re.sub(r"[][(),;]", "_", each) for each in fields)
    return {
        "name": f"{operator.name}_{handle}",
        "target": f"torch.ops.{operator.target}",
        "inputs": [{"name": name, "arg": {"as_none": []}} for name in operator.parameters],
        "outputs": [],
        "metadata": metadata,
    }


def _exported_program(nodes: list[dict[str, object]]) -> dict[str, object]:
    values: dict[str, object] = {f"{kind}_values": {} for kind in ("tensor", "sym_int", "sym_bool")}
    return {
        "graph_module": {
            "graph": {"inputs": [], "outputs": [], "nodes": nodes, **values},
            "signature": {"input_specs": [], "output_specs": []},
            "module_call_graph": [],
        },
        "opset_version": {},
        "range_constraints": {},
        "schema_version": _SCHEMA_VERSION,
        "verifiers": [],
    }
