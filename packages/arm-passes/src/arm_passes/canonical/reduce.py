"""The passes that send calls through the builder."""

from collections.abc import Collection, Mapping, Sequence

from torch.fx import Graph, GraphModule, Node
from torch.fx.node import Argument

from arm_passes.arm_pass import ArmPass, NodeMetadata, PassResult, Result
from arm_passes.canonical.builder import FLOAT_EXPANSIONS, Builder
from arm_passes.canonical.core import CORE_OPERATORS
from arm_passes.canonical.operators.functions import UNARY_FUNCTIONS
from arm_passes.canonical.operators.quantized import dequantized
from arm_passes.canonical.schemas import aten
from arm_passes.errors import ArmPassError
from arm_passes.origin import origin_of
from arm_passes.program import Operator, value_of

MAX_NODES = 200_000
KEPT = "kept"

MERGEABLE = frozenset({aten.reshape.default, aten.permute.default})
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
        self.current_node.meta.update({KEPT: True}, _arm_disallow_tfa=True, origin=origin_of(self.current_node))
        return self.current_node


class ReducePass(ArmPass):
    """Reduces every call to the core operators, folding constants and merging equal calls on the way."""

    _passes_required_after = frozenset[type[ArmPass]]()
    expands_floats = False

    def __init__(self) -> None:
        super().__init__()
        self._builders: dict[Graph, Builder] = {}

    def call_submodule(self, graph_module: GraphModule, inputs: Sequence[Argument] = ()) -> PassResult:
        self._builders[graph_module.graph] = Builder(self, self.expands_floats)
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
        return super()._wants(node) and KEPT not in node.meta

    def rewrite(self, builder: Builder, node: Node) -> Result:
        """What replaces `node`, which may be itself."""
        value = node.meta["val"]
        if value is not None and not isinstance(value, list) and value_of(node).numel() == 0:
            return builder.constant(value.new_empty(value.shape, device="cpu"))
        assert callable(node.target)
        return dequantized(builder, node) or builder.emit(node.target, node.args, node.kwargs)


class ExpandForFloatPass(ReducePass):
    """Rewrites functions, norms and softmax, or only the given nodes, to the primitives of TOSA's float profile."""

    expands_floats = True

    def __init__(self, only: Collection[Node] | None = None) -> None:
        super().__init__()
        self.target_ops = FLOAT_EXPANSIONS
        self._only = None if only is None else set(only)

    def _wants(self, node: Node) -> bool:
        return super()._wants(node) and (self._only is None or node in self._only)
