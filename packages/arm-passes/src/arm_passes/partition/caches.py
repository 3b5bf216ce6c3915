"""Keeps caches on the CPU's side of the delegates, where a write touches only its own rows."""

from collections.abc import Collection

from torch.fx import Node

from arm_passes.ir.caches import row_writes
from arm_passes.ir.nodes import aten, size_of, source_of
from arm_passes.ir.operators import IndexCopy, Permute, Reshape, Slice
from arm_passes.ir.program import Program
from tosa_spec import Device

WRITES_ROWS = "it writes rows of a state in place"
READS_ROWS = "it reads a few rows of a state, which is less work than copying all of it to the NPU"

_LEAST_SIZE = 4096  # a smaller state is copied in less time than one more delegate takes to start
_FEW = 4
_ON_ANY_TYPE = Reshape.targets | Permute.targets | Slice.targets | {aten.index_select.default}


def host_writes(program: Program, device: Device) -> set[Node]:
    """The calls that the CPU makes on states as they are stored."""
    if device.spec.support_float():
        return set()
    least = _LEAST_SIZE if device.has_gather else 0
    return {node for old, new in program.state_updates if size_of(old) >= least for node in row_writes(old, new)}


def host_reads(program: Program, writes: Collection[Node]) -> set[Node]:
    """The look-ups of a few rows in those states."""
    stored = {*writes, *map(source_of, writes)}
    lookups = program.module.graph.find_nodes(op="call_function", target=aten.index_select.default)
    return {node for node in lookups if source_of(node) in stored and size_of(node) * _FEW <= size_of(source_of(node))}


def keeps_format(node: Node) -> bool:
    """Whether the call only moves the elements of its first operand, so that it can move their integers too."""
    return node.target in _ON_ANY_TYPE


def written_rows(node: Node) -> Node | None:
    write = IndexCopy.match(node)
    return write.update if write else None
