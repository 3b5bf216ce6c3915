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
        self._tables = _tables(graph_module)
        return super().call_submodule(graph_module, inputs)

    def rewrite(self, make: CoreBuilder, node: Node) -> Node | None:
        layer, weight = Linear.of(node), _table_read_by(node, self._tables, self._is_open)
        if weight is None or (parts := in_bytes(weight)) is None:
            return None
        bias = constant_of(layer.bias)
        self.tied.append(origin_of(node))
        rows = make.reshape(layer.x, [1, size_of(layer.x) // weight.shape[1], weight.shape[1]])
        sums = make.keep(aten.bmm.default, rows, make.constant(parts[0].float().T[None]))
        scores = make.keep(aten.mul.Tensor, sums, make.constant(parts[1].flatten()))
        scores = scores if bias is None else make.keep(aten.add.Tensor, scores, make.constant(bias))
        return make.reshape(scores, shape_of(node))


def weights_to_tie(module: GraphModule, is_open: Callable[[Node], bool]) -> list[Tensor]:
    """The embedding tables that are also the weights of a layer."""
    tables, layers = _tables(module), module.graph.find_nodes(op="call_function", target=aten.linear.default)
    return [table for table in tables if any(_table_read_by(node, [table], is_open) is not None for node in layers)]


def _tables(module: GraphModule) -> list[Tensor]:
    calls = filter(is_float, module.graph.find_nodes(op="call_function", target=aten.index_select.default))
    tables = dict.fromkeys(constant_of(call.x) for call in map(Indexed.of, calls) if call.axis == 0)
    return [table for table in tables if table is not None]


def _table_read_by(node: Node, tables: Sequence[Tensor], is_open: Callable[[Node], bool]) -> Tensor | None:
    layer = Linear.of(node)
    if layer.constants is None or layer.weight_scales is not None or not is_open(node):
        return None
    return next((table for table in tables if torch.equal(layer.constants[0], table)), None)
