"""Which values are 8-bit and which 16-bit.

Operands of the MAC array have the width that the precision says. What feeds a norm, a softmax or a steep function is
16-bit, back to the layer that made it. So are small values, since an operation on them costs the same either way.
"""

import math
from collections.abc import Collection
from enum import IntEnum

from torch.fx import Node

from arm_passes.ir.caches import row_writes
from arm_passes.ir.encoding import Role
from arm_passes.ir.graph import all_nodes
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import is_float, size_of
from arm_passes.ir.operators import FakeQuantize
from arm_passes.ir.pointwise import Pointwise, pointwise
from arm_passes.ir.program import Program
from arm_passes.quantize.config import QuantizationConfig
from arm_passes.quantize.structure import passes_on, work_of

_SMALL = 2048
_FEW_TABLES = 8
# Loading a 16-bit table takes the NPU as long as this many multiply-accumulates.
_MACS_PER_TABLE = 500_000


class _Need(IntEnum):
    NARROW = 0
    WIDE_IF_SMALL = 1
    WIDE_IF_CHEAP = 2
    WIDE = 3


class Widths:
    """`wide` holds values that are 16-bit whatever their users ask. `extended` holds 32-bit ones, which read 16.

    The operators in `small` have 16 bits too if they are small, without widening the large values before them.
    """

    def __init__(
        self,
        program: Program,
        config: QuantizationConfig,
        kernel_bits: int,
        wide: Collection[Node],
        extended: Collection[Node] = (),
        small: Collection[Node] = (),
    ) -> None:
        self._config, self._kernel_bits, self._extended = config, kernel_bits, extended
        self._small = {n for n in small if config.override_of(n) is None and size_of(n) <= _SMALL}
        values = [node for node in all_nodes(program.module) if is_float(node) and node.op != "get_attr"]
        # A wide result is cheap as long as it does not set the peak of memory.
        limits = {_Need.WIDE_IF_SMALL: _SMALL, _Need.WIDE_IF_CHEAP: max(_SMALL, *(size_of(v) // 2 for v in values), 0)}
        tables = sum(node.target is pointwise and size_of(node) <= _SMALL for node in values)
        are_costly = tables * _MACS_PER_TABLE > sum(map(work_of, values)) / 20
        # With 16-bit tables, a recurrent net would spend most of its time loading them.
        self._table_need = _Need.NARROW if not are_costly else _Need.WIDE if tables <= _FEW_TABLES else None
        inputs = {node: config.io_of(name) for name, node in zip(program.input_names, program.inputs, strict=True)}
        self._results: dict[Node, set[str]] = {}
        for name, node in zip(program.output_names, program.outputs, strict=True):
            self._results.setdefault(node, set()).add(config.io_of(name))
        for state, (old, new) in zip(program.states, program.state_updates, strict=True):
            settled = config.interface.states.get(state.name)
            # What is only kept or copied gathers no error from call to call, so its readers alone set its width.
            own = "int8" if new is old or row_writes(old, new) else config.io
            self._results.setdefault(new, set()).add(own if settled is None else f"int{settled.bits}")
        self._needs: dict[Node, _Need] = {}
        for node in reversed(values):
            if given := FakeQuantize.match(node):
                need = _need_of(given.bits)
            elif inputs.get(node, "float") != "float":
                need = _need_of_port(inputs[node])
            else:
                need = max((self._asked_by(user, node) for user in node.users), default=_Need.NARROW)
                need = _Need.WIDE if node in wide else max(need, _Need.WIDE_IF_SMALL) if node in self._small else need
            self._needs[node] = need if size_of(node) <= limits.get(need, math.inf) else _Need.NARROW

    def of(self, node: Node) -> int:
        return 16 if self._needs[node] else 8

    def operand_bits(self, node: Node) -> int:
        """How wide the node wants its float operands."""
        return 16 if self._operand_need(node) else 8

    def _operand_need(self, node: Node) -> _Need:
        role, least = Meta(node).role, _need_of(self._config.activation_bits(node))
        own, table = self._needs.get(node), Pointwise.match(node)
        if node in self._extended:
            return _Need.WIDE
        if (role is Role.MULTIPLIES or table) and node in self._small:
            least = max(least, _Need.WIDE_IF_SMALL)
        if role is Role.MULTIPLIES:
            return min(least, _need_of(self._kernel_bits))
        if own is not None and passes_on(node):
            return own
        if own is None or role is not Role.COMPUTES or (table and table.expression.is_steep):
            return _Need.WIDE
        is_small = all(size_of(value) <= _SMALL for value in (node, *node.all_input_nodes) if is_float(value))
        if table:
            is_worth_it = not is_small or (self._table_need is not None and own >= self._table_need)
            return max(own, least) if is_worth_it else least
        if own is _Need.WIDE_IF_SMALL and not is_small:
            return least
        return max(_Need.WIDE_IF_SMALL if is_small else _Need.NARROW, own, least)

    def _asked_by(self, user: Node, node: Node) -> _Need:
        if user.op != "output":
            return self._operand_need(user)
        as_float = max(_Need.WIDE_IF_CHEAP, _need_of(self._config.activation_bits(node)))
        return max(as_float if io == "float" else _need_of_port(io) for io in self._results.get(node, ["float"]))


def _need_of_port(io: str) -> _Need:
    return _need_of(16 if io == "int16" else 8)


def _need_of(bits: int) -> _Need:
    return _Need.WIDE if bits == 16 else _Need.NARROW
