"""A last layer whose weights are the embedding table reads that table itself, so that it is stored once."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import CoreBuilder
from arm_passes.forms.base import FormPass
from arm_passes.forms.integer import in_bytes
from arm_passes.ir.nodes import aten, constant_of, is_float, origin_of, shape_of, size_of
from arm_passes.ir.operators import Indexed, Linear
from arm_passes.ir.origin import Origin
from arm_passes.passes.base import PassResult


class TiedEmbeddingsPass(FormPass):
    """A layer's weights would be encoded for the NPU, but a matmul's operand stays as it is.

    The layer becomes a matmul with the table's integers, and then each row's scale. `is_open` says which layers may.
    """

    target_ops = (aten.linear.default,)

    def __init__(self, is_open: Callable[[Node], bool]) -> None:
        super().__init__(tfa_pass=True)
        self._is_open = is_open
        self.tied: list[Origin] = []

    def call_submodule(self, graph_module: GraphModule, inputs: Sequence[Argument] = ()) -> PassResult:
        calls = filter(is_float, graph_module.graph.find_nodes(op="call_function", target=aten.index_select.default))
        tables = (constant_of(call.x) for call in map(Indexed.of, calls) if call.axis == 0)
        self._tables: list[Tensor] = [table for table in tables if table is not None]
        return super().call_submodule(graph_module, inputs)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        layer = Linear.of(node)
        if layer.constants is None or layer.weight_scales is not None or not self._is_open(node):
            return None
        weight, bias = layer.constants
        if not any(torch.equal(weight, table) for table in self._tables) or (parts := in_bytes(weight)) is None:
            return None
        self.tied.append(origin_of(node))
        rows = make.reshape(layer.x, [1, size_of(layer.x) // weight.shape[1], weight.shape[1]])
        sums = make.keep(aten.bmm.default, rows, make.constant(parts[0].float().T[None]))
        scores = make.keep(aten.mul.Tensor, sums, make.constant(parts[1].flatten()))
        scores = scores if bias is None else make.keep(aten.add.Tensor, scores, make.constant(bias))
        return make.reshape(scores, shape_of(node))
