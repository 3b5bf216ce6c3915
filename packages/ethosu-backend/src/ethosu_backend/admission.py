"""What a graph from another compiler must be like for Vela. tosac's own lowering sees to all of this."""

from ethosu_backend.npus import Npu
from ethosu_backend.rewrites.forms import LONGEST_SINGLE_SHIFT
from ethosu_backend.rewrites.workarounds import tell_convolutions_apart
from tosa_opt import BackendRejected
from tosa_opt.editor import Editor
from tosa_opt.queries import constant
from tosa_spec import Graph, Op, TosaSpecification, verify


def accepted_spec(npu: Npu, subset: bool = True) -> TosaSpecification:
    """What Vela takes: the NPU's specification and double rounding, which graphs from TFLite use throughout."""
    name = f"{npu.spec}+doubleround"
    return TosaSpecification.create_from_string(name if subset else name.replace("+u55", ""))


def admit(graph: Graph, npu: Npu) -> None:
    """Makes a valid graph suit Vela, in place. Raises `BackendRejected` at what no rewrite can mend."""
    # The u55 subset is checked after the rewrites, which bring many an operator into it.
    if violations := verify(graph, accepted_spec(npu, subset=False)):
        raise BackendRejected(f"An Ethos-{npu.name.upper()} cannot run {violations[0]}", violations[0].operator)
    _suit_ports(graph)
    for body in graph.nested():
        _avoid_last_bit_faults(body)


def _avoid_last_bit_faults(graph: Graph) -> None:
    """The usual workarounds for these two are not exact, and they change too few results for samples to show."""
    for operator in graph.operators:
        if operator.op is Op.MUL and constant(operator, 2) > LONGEST_SINGLE_SHIFT:
            raise BackendRejected(
                f"Vela rounds the MUL at {operator.location} twice, since its shift is above {LONGEST_SINGLE_SHIFT}. "
                "Shift an operand first.",
                operator,
            )
    tell_convolutions_apart(editor := Editor(graph), exactly=True)
    editor.finish()


def _suit_ports(graph: Graph) -> None:
    if not graph.outputs:
        raise BackendRejected("The graph has no outputs.")
    graph.outputs = [
        graph.add(Op.IDENTITY, value, location=value.name) if value in graph.inputs else value
        for value in graph.outputs
    ]
    users = graph.users()
    if unread := next((value for value in graph.inputs if not users[value]), None):
        raise BackendRejected(f"No output depends on the input {unread.name!r}, so Vela would drop it. Remove it.")
