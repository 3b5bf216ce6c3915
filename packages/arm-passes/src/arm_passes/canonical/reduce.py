"""The passes that send calls through the builder."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import FLOAT_EXPANSIONS, CoreBuilder
from arm_passes.canonical.operators.quantized import dequantized
from arm_passes.errors import ArmPassError
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import Operator, is_tensor, origin_of, size_of, target_of, value_of
from arm_passes.ir.operators import CORE_OPERATORS, UNARY_FUNCTIONS, Permute, Reshape
from arm_passes.passes.base import ArmPass, NodeMetadata, PassResult, Result

MAX_NODES = 200_000

MERGEABLE = Reshape.targets | Permute.targets
"""A pass that removes or adds nodes visits these too, since they may now have one of their kind as a neighbour."""


class KeepPass(ArmPass):
    """Shields calls from being reduced or fused, so that they reach a user's lowering rule as they are."""

    _passes_required_after = frozenset[type[ArmPass]]()

    def __init__(self, operators: Collection[Operator]) -> None:
        super().__init__()
        self.target_ops = {op for op in operators if op in UNARY_FUNCTIONS or op not in CORE_OPERATORS}

    def call_operator(
        self, op: Operator, args: tuple[Argument, ...], kwargs: Mapping[str, Argument], *_: object, **__: object
    ) -> Result:
        node = self.current_node
        Meta(node).is_kept, Meta(node).origin = True, origin_of(node)
        return node


class ReducePass(ArmPass):
    """Reduces every call to the core operators, folding constants and merging equal calls on the way."""

    _passes_required_after = frozenset[type[ArmPass]]()
    expands_floats = False

    def __init__(self) -> None:
        super().__init__()
        self._builders: dict[Graph, CoreBuilder] = {}

    def call_submodule(self, graph_module: GraphModule, inputs: Sequence[Argument] = ()) -> PassResult:
        self._builders[graph_module.graph] = CoreBuilder(self, self.expands_floats)
        try:
            return super().call_submodule(graph_module, inputs)
        finally:
            del self._builders[graph_module.graph]

    def call_operator(
        self,
        op: Operator,
        args: tuple[Argument, ...],
        kwargs: Mapping[str, Argument],
        meta: NodeMetadata,
        updated: bool = False,
    ) -> Result:
        node = self.current_node
        builder = self._builders[node.graph]
        builder.meta = meta
        try:
            result = self.rewrite(builder, node)
            if len(node.graph.nodes) > MAX_NODES:
                raise ArmPassError(f"the model grows beyond the limit of {MAX_NODES} nodes: compile it in parts")
        except ArmPassError as error:
            raise ArmPassError(f"{origin_of(node)}: {error}") from None
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            reason = str(error).partition("\n")[0]
            raise ArmPassError(
                f"{origin_of(node)}: this form is not supported ({reason}): write it another way"
            ) from error
        return result

    def _wants(self, node: Node) -> bool:
        return super()._wants(node) and not Meta(node).is_kept

    def rewrite(self, builder: CoreBuilder, node: Node) -> Result:
        """What replaces `node`, which may be itself."""
        if is_tensor(node) and size_of(node) == 0:
            return builder.constant(torch.empty_like(value_of(node), device="cpu"))
        return dequantized(builder, node) or builder.emit(target_of(node), node.args, node.kwargs)


class ExpandForFloatPass(ReducePass):
    """Rewrites functions, norms and softmax, or only the given nodes, to the primitives of TOSA's float profile."""

    expands_floats = True

    def __init__(self, only: Collection[Node] | None = None) -> None:
        super().__init__()
        self.target_ops = FLOAT_EXPANSIONS
        self._only = None if only is None else set(only)

    def _wants(self, node: Node) -> bool:
        return super()._wants(node) and (self._only is None or node in self._only)
