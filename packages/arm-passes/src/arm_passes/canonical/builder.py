"""Makes canonical calls. Each new call is folded, reduced and merged with an equal one.

A `@reducer` sees nodes, so it can look at constants and producers, and may return None to keep the call. Without one,
a core operator is kept. Any other takes its `@decomposition`, which is plain torch code, or else torch's own.
"""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import Argument

from arm_passes.canonical.constants import call_on, fold
from arm_passes.canonical.schemas import bind, has_tag, is_view, plain_spelling
from arm_passes.canonical.tracing import Recipe, Slot, recipe_for
from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Role
from arm_passes.ir.graph import add_constant
from arm_passes.ir.inference import signature_of
from arm_passes.ir.meta import Meta
from arm_passes.ir.nodes import Keywords, Operator, aten, constant_of, data_of, dtype_of, nodes_in, origin_of
from arm_passes.ir.operators import CORE_OPERATORS, Layer
from arm_passes.ir.registry import Registry
from arm_passes.ir.size_env import DependsOnSize
from arm_passes.ir.symbols import is_dynamic, simplified
from arm_passes.passes.base import ArmPass, NodeMetadata, Result
from tosa_spec import Device, TosaLoweringContext, TosaSpecification

T = TypeVar("T")

REDUCERS, DECOMPOSITIONS = Registry[Result | None](), Registry[object]()
FLOAT_EXPANSIONS = Registry[object]()
"""How core operators are computed from the primitives of TOSA's floating-point profile."""
reducer, decomposition, float_expansion = REDUCERS.register, DECOMPOSITIONS.register, FLOAT_EXPANSIONS.register

# Folding these directly would copy a weight, depend on strides or read uninitialized memory: they are reduced first.
_REDUCE_BEFORE_FOLDING = {
    *(aten.clone.default, aten.repeat.default, aten._unsafe_view.default, aten._to_copy.default),
    *(aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default, aten.empty_strided.default),
    *(aten.full.default, aten.zeros.default, aten.ones.default),
}


class CoreBuilder:
    """Adds canonical nodes in front of the call that a pass is visiting. One builder serves one graph."""

    def __init__(
        self, owner: ArmPass, expand_floats: bool, has_symbols: bool = False, devices: Sequence[Device] = ()
    ) -> None:
        self.owner, self._has_symbols = owner, has_symbols
        self.devices = devices
        """Those of the target in their order, where a reducer may choose by them."""
        self.meta, self.expands_floats = NodeMetadata(), expand_floats
        self._expansions: Mapping[Operator, Operator] = FLOAT_EXPANSIONS if expand_floats else {}
        self._made: dict[Hashable, Result] = {}
        self._remembered: dict[Hashable, object] = {}

    @property
    def spec(self) -> TosaSpecification | None:
        """That of the target, or None for the CPU."""
        return TosaLoweringContext.tosa_spec_var.get(None)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._remembered:
            self._remembered[key] = make()
        return cast(T, self._remembered[key])

    def __call__(self, op: Operator, *args: Argument, **kwargs: Argument) -> Node:
        return cast(Node, self.emit(op, args, kwargs))

    def emit(self, op: Operator, args: Sequence[Argument], kwargs: Keywords) -> Result:
        op = plain_spelling(op)
        args, kwargs = bind(op, *(simplified((args, kwargs)) if self._has_symbols else (args, kwargs)))
        if not (is_view(op) or op in _REDUCE_BEFORE_FOLDING) and (folded := self._fold(op, args, kwargs)) is not None:
            return folded
        try:
            if op in REDUCERS:
                result = REDUCERS[op](self, *args, **kwargs)
            else:
                result = None if op in CORE_OPERATORS else self.decompose(op, DECOMPOSITIONS.get(op), args, kwargs)
        except DependsOnSize:
            if op in Call.targets:
                raise
            result = None  # it stays whole, for a CPU kernel
        return self._keep(op, args, kwargs) if result is None else result

    def keep(self, op: Operator, *args: Argument, **kwargs: Argument) -> Node:
        """Adds a call that is canonical already."""
        return cast(Node, self._keep(op, args, kwargs))

    def keep_call(self, call: Call) -> Node:
        """Likewise, from a view. A layer takes its weight scales along."""
        node = self.keep(call.target, *call.args)
        if isinstance(call, Layer) and call.weight_scales is not None:
            Meta(node).weight_scales = call.weight_scales
        return node

    def decompose(
        self, op: Operator, function: Operator | None, args: Sequence[Argument], kwargs: Keywords
    ) -> Result | None:
        """Adds the calls that `function` makes, or else torch's decomposition of `op` if there is one."""
        recipe = recipe_for(op, function, args, kwargs)
        return None if recipe is None else self._replay(recipe, nodes_in(args, kwargs))

    def trace(self, function: Operator, *args: Argument) -> Node:
        """Adds the calls that `function` makes, for a reducer that is in part a decomposition."""
        return cast(Node, self.decompose(function, function, args, {}))

    def credit(self, node: Node) -> None:
        """Counts the calls that follow as parts of the user's operator behind `node`."""
        Meta(self.meta).origin, self.meta["stack_trace"] = origin_of(node), node.meta.get("stack_trace")

    def constant(self, data: Tensor) -> Node:
        graph = self.owner.current_node.graph
        if data.ndim:
            return add_constant(graph, data)
        key = data.dtype, repr(data.item())
        if key not in self._made:
            self._made[key] = add_constant(graph, data)
        return cast(Node, self._made[key])

    def scalar(self, value: float, dtype: torch.dtype) -> Node:
        if self._has_symbols and is_dynamic(value := simplified(value)):
            return self(aten.scalar_tensor.default, value, dtype=dtype)
        exact = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
        return self.constant(exact.to(dtype))

    def full(self, shape: Sequence[int], value: float, dtype: torch.dtype) -> Node:
        return self.expand(self.scalar(value, dtype), shape)

    def cast(self, x: Node, dtype: torch.dtype) -> Node:
        return x if dtype_of(x) == dtype else self.keep(aten._to_copy.default, x, dtype=dtype)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return cast(Node, REDUCERS[aten.reshape.default](self, x, shape))

    def permute(self, x: Node, dims: Sequence[int]) -> Node:
        return cast(Node, REDUCERS[aten.permute.default](self, x, dims))

    def expand(self, x: Node, shape: Sequence[int]) -> Node:
        return cast(Node, REDUCERS[aten.expand.default](self, x, shape))

    def slice(self, x: Node, dim: int, start: int, end: int, step: int = 1) -> Node:
        return cast(Node, REDUCERS[aten.slice.Tensor](self, x, dim, start, end, step))

    def _keep(self, op: Operator, args: Sequence[Argument], kwargs: Keywords) -> Result:
        if self._has_symbols:
            args, kwargs = simplified((args, kwargs))
        key = op, signature_of(args, True), signature_of(kwargs, True) if kwargs else None
        result = self._made.get(key) or self._fold(op, args, kwargs)
        if result is None and op in self._expansions and dtype_of(cast(Node, args[0])).is_floating_point:
            result = self.decompose(op, self._expansions[op], args, kwargs)
        if result is None:
            result = self.owner.call_operator(op, tuple(args), kwargs, self.meta)
        if not has_tag(op, torch.Tag.nondeterministic_seeded):
            self._made[key] = result
        return result

    def _fold(self, op: Operator, args: Sequence[Argument], kwargs: Keywords) -> Result | None:
        if args and isinstance(args[0], Node) and args[0].op != "get_attr":
            return None
        if self._has_symbols and is_dynamic(args, kwargs):
            return None
        operands = nodes_in(args, kwargs)
        if not all(constant_of(node) is not None for node in operands) or has_tag(
            op, torch.Tag.nondeterministic_seeded
        ):
            return None
        result = fold(op, args, kwargs, operands)
        if isinstance(result, list | tuple):
            return [self.constant(data) for data in result]
        if not isinstance(result, Tensor):
            return None
        node = self.constant(result)
        call = Call.bind(op, args)
        scales = {x: known for x in call.data if (known := Meta(x).element_scales) is not None}
        if call.role is Role.MOVES and call.copies_zero and scales.keys() == set(call.data):
            Meta(node).element_scales = cast(Tensor, call_on(op, args, kwargs, lambda x: scales.get(x, data_of(x))))
        return node

    def results_of(self, result: Result) -> list[Node]:
        """One node for each tensor that a call gives."""
        if not isinstance(result, Node):
            return list(result)
        value = Meta(result).value
        if not isinstance(value, list):
            return [] if value is None else [result]
        return [self.keep(operator.getitem, result, i) for i, item in enumerate(value) if item is not None]

    def _replay(self, recipe: Recipe, slots: list[Node]) -> Result:
        def fill(template: object) -> Argument:
            if isinstance(template, Slot):
                return slots[template.number]
            if isinstance(template, list):
                return [fill(item) for item in template]
            return self.constant(template) if isinstance(template, Tensor) else cast(Argument, template)

        for op, args, kwargs in recipe.steps:
            result = self.emit(op, [fill(arg) for arg in args], {name: fill(arg) for name, arg in kwargs.items()})
            slots.extend(self.results_of(result))
        return cast(Result, fill(recipe.result))
