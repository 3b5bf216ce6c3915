"""Which values are 8-bit and which 16-bit.

Operands of the MAC array are as narrow as the precision says. What feeds a norm, a softmax or a steep function is
wide, back to the product that made it. So are small values, since an operation on them costs the same either way.
"""

import math
from collections.abc import Collection, Mapping

from torch.fx import Node

from arm_passes.forms.pointwise import is_steep, pointwise
from arm_passes.lowering.arguments import is_float, shape_of
from arm_passes.lowering.rule import Role, Rule
from arm_passes.program import Operator, Program
from arm_passes.quantize.config import QuantizationConfig
from arm_passes.quantize.given import FAKE_QUANTIZE, given_bits
from arm_passes.quantize.structure import all_nodes, role_of, work_of

_SMALL = 4096
_FEW_TABLES = 2
_PRODUCTS_PER_TABLE = 500_000


class Widths:
    def __init__(
        self,
        program: Program,
        config: QuantizationConfig,
        rules: Mapping[Operator, Rule],
        kernel_bits: int,
        wide: Collection[Node],
    ) -> None:
        self._config, self._rules, self._kernel_bits = config, rules, kernel_bits
        values = [node for node in all_nodes(program.module) if is_float(node) and node.op != "get_attr"]
        self._largest = max(map(_size, values), default=0)
        # Loading a 16-bit table takes as long as half a million products. Recurrent nets load one after another.
        tables = sum(node.target is pointwise and _size(node) <= _SMALL for node in values)
        self._tables_dominate = tables > _FEW_TABLES and tables * _PRODUCTS_PER_TABLE > sum(map(work_of, values)) / 10
        self._io_bits = {"float": None, "int16": 16}.get(config.io, 8)
        self._top = program.module.graph
        self._inputs = set(self._top.find_nodes(op="placeholder")[: len(program.input_names)])
        self._bits: dict[Node, int] = {}
        for node in reversed(values):
            if node.target is FAKE_QUANTIZE:
                self._bits[node] = given_bits(node)
            elif self._io_bits is not None and node in self._inputs:
                self._bits[node] = self._io_bits
            else:
                asked = max((self._asked_by(user, node) for user in node.users), default=8)
                self._bits[node] = 16 if node in wide else asked

    def of(self, node: Node) -> int:
        return self._bits[node]

    def operand_bits(self, node: Node) -> int:
        """How wide the node wants its float operands."""
        role, least = role_of(node, self._rules), self._config.activation_bits(node)
        if role is Role.MULTIPLIES:
            return min(least, self._kernel_bits)
        if role in (Role.MOVES, Role.SELECTS) and node in self._bits:
            return self._bits[node]
        if role is not Role.COMPUTES or (node.target is pointwise and is_steep(node)) or node not in self._bits:
            return 16
        if node.target is pointwise:
            return max(8 if self._tables_dominate and _size(node) <= _SMALL else self._bits[node], least)
        sizes = [_size(value) for value in (node, *node.all_input_nodes) if is_float(value)]
        return 16 if max(sizes) <= _SMALL else max(self._bits[node], least)

    def _asked_by(self, user: Node, node: Node) -> int:
        if user.op == "output":
            if self._io_bits is not None and user.graph is self._top:
                return self._io_bits
            # A wide result is free as long as it does not set the peak of memory.
            return 16 if _size(node) <= max(self._largest // 2, _SMALL) else self._config.activation_bits(node)
        return self.operand_bits(user)


def _size(node: Node) -> int:
    return math.prod(shape_of(node))
