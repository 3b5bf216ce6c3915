"""The base of the passes that make their replacements with a `CoreBuilder`."""

from collections.abc import Collection, Sequence, Set

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import Argument

from arm_passes.canonical.builder import FLOAT_EXPANSIONS, CoreBuilder
from arm_passes.canonical.constants import ExpandConstantsLatePass
from arm_passes.canonical.operators.quantized import dequantized
from arm_passes.errors import ArmPassError
from arm_passes.ir.graph import remove_dead_code
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import aten, dtype_of, is_tensor, origin_of, shape_of, target_of, value_of
from arm_passes.ir.operators import Permute, Reshape
from arm_passes.ir.size_env import FEWER_SIZES, DependsOnSize, Policy
from arm_passes.ir.symbols import env_of, is_dynamic
from arm_passes.passes.base import ArmPass, NodeMetadata, PassResult, Result
from tosa_spec import Device

MAX_NODES = 200_000
_SAFE_IN_16_BITS = (aten.silu.default, aten.hardswish.default, aten.hardsigmoid.default, aten.leaky_relu.default)

MERGEABLE = Reshape.targets | Permute.targets
"""A pass that removes or adds nodes visits these too, since they may now have one of their kind as a neighbour."""


class BuilderPass(ArmPass):
    """Offers each call to `rewrite`, except those that a user's rule takes whole."""

    _passes_required_after: Set[type[ArmPass]] = frozenset()
    _size_policy = Policy.GENERAL
    expands_floats = False
    devices: Sequence[Device] = ()
    is_optional = False
    """Whether a call may stay as it is, where its replacement would depend on a dynamic size."""

    def call_submodule(self, graph_module: GraphModule, inputs: Sequence[Argument] = ()) -> PassResult:
        # A graph is finished before its bodies are entered.
        has_symbols = env_of(graph_module) is not None
        self._builder = CoreBuilder(self, self.expands_floats, has_symbols, self.devices)
        result = super().call_submodule(graph_module, inputs)
        if has_symbols:  # a rewrite that was given up leaves its first steps
            remove_dead_code(graph_module)
        return result

    def rewrite(self, make: CoreBuilder, node: Node) -> Result | None:
        """What replaces `node`, or None to keep it. By default it is reduced."""
        if is_tensor(node) and value_of(node).numel() == 0:
            least = [1 if is_dynamic(size) else size for size in shape_of(node)]
            return make.expand(make.constant(torch.empty(least, dtype=dtype_of(node))), shape_of(node))
        return dequantized(make, node) or make.emit(target_of(node), node.args, node.kwargs)

    def _wants(self, node: Node) -> bool:
        return super()._wants(node) and not Meta(node).is_kept

    def _visit_call(self, node: Node) -> Result:
        self._builder.meta = NodeMetadata(node.meta)
        try:
            result = self.rewrite(self._builder, node)
            if len(node.graph.nodes) > MAX_NODES:
                raise ArmPassError(f"the model grows beyond the limit of {MAX_NODES} nodes: compile it in parts")
        except DependsOnSize as error:
            if self.is_optional:
                return node
            raise ArmPassError(f"{origin_of(node)}: {error}: {FEWER_SIZES}") from None
        except ArmPassError as error:
            raise ArmPassError(f"{origin_of(node)}: {error}") from None
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            reason = str(error).partition("\n")[0]
            message = f"{origin_of(node)}: this form is not supported ({reason}): write it another way"
            raise ArmPassError(message) from error
        return node if result is None else result


class ExpandForFloatPass(BuilderPass):
    """Rewrites functions, norms and softmax, or only the given nodes, to the primitives of TOSA's float profile."""

    _passes_required_after = frozenset({ExpandConstantsLatePass})
    target_ops, expands_floats = FLOAT_EXPANSIONS, True

    def __init__(self, only: Collection[Node] | None = None) -> None:
        super().__init__()
        self._only = None if only is None else set(only)

    def rewrite(self, make: CoreBuilder, node: Node) -> Result | None:
        if node.target not in _SAFE_IN_16_BITS:
            Meta(make.meta).wide_reason = "it takes several steps, and only its result may be rounded"
        return super().rewrite(make, node)

    def _wants(self, node: Node) -> bool:
        return super()._wants(node) and (self._only is None or node in self._only)
