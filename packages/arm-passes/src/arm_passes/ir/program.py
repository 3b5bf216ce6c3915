"""A model as a functional FX graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import TreeSpec, tree_unflatten

from arm_passes.errors import ArmPassError
from arm_passes.ir.graph import outputs_of, placeholders_of
from arm_passes.ir.nodes import value_of


@dataclass
class State:
    """A buffer that the model changes, and that carries over from one call to the next."""

    name: str
    initial: Tensor


@dataclass
class Program:
    """A graph that takes the flat tensor inputs, then the states, and returns the flat outputs, then the new states.

    Leaves of the model's arguments and results that are not tensors are fixed: they are kept here, by position.
    """

    module: GraphModule
    states: list[State]
    input_names: list[str]
    in_spec: TreeSpec
    out_spec: TreeSpec
    notes: list[str] = field(default_factory=list)
    fixed_inputs: dict[int, object] = field(default_factory=dict)
    fixed_outputs: dict[int, object] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Node]:
        return placeholders_of(self.module)[: len(self.input_names)]

    @property
    def outputs(self) -> list[Node]:
        return outputs_of(self.module)[: -len(self.states) or None]

    @property
    def output_names(self) -> list[str]:
        return [f"output{index}" for index in range(len(self.outputs))]

    @property
    def state_updates(self) -> list[tuple[Node, Node]]:
        """For each state, its value before a call and after it."""
        olds, news = placeholders_of(self.module)[len(self.inputs) :], outputs_of(self.module)[len(self.outputs) :]
        return list(zip(olds, news, strict=True))

    def starting_from(self, values: Mapping[str, Tensor]) -> "Program":
        """The same program, in which the named states have these initial values."""
        return replace(self, states=[State(each.name, values.get(each.name, each.initial)) for each in self.states])

    def flatten_inputs(self, args: Sequence[object], kwargs: Mapping[str, object] | None = None) -> list[Tensor]:
        """The tensors among a call's arguments, in placeholder order, checked against the example's."""
        positions = range(self.in_spec.num_leaves)
        try:
            leaves = self.in_spec.flatten_up_to((tuple(args), dict(kwargs or {})))
        except ValueError as error:
            names = iter(self.input_names)
            labels = [self.fixed_inputs[i] if i in self.fixed_inputs else next(names) for i in positions]
            positional, keywords = tree_unflatten(labels, self.in_spec)
            raise ArmPassError(
                f"the arguments are not arranged like the example's: pass {positional} and the keywords {keywords}"
            ) from error
        for position, fixed in self.fixed_inputs.items():
            if not isinstance(leaves[position], int | float | str | None) or leaves[position] != fixed:
                raise ArmPassError(
                    f"argument {position} was fixed to {fixed!r} at export, but is {leaves[position]!r}: "
                    "make it a tensor in the model if it has to vary"
                )
        tensors = [leaves[i] for i in positions if i not in self.fixed_inputs]
        for name, tensor, node in zip(self.input_names, tensors, self.inputs, strict=True):
            if not isinstance(tensor, Tensor):
                raise ArmPassError(f"input {name} must be a tensor, not {type(tensor).__name__}")
            if tensor.shape != value_of(node).shape:
                raise ArmPassError(
                    f"input {name} has shape {list(tensor.shape)}, but the program is compiled for "
                    f"{list(value_of(node).shape)}: resize it, or compile for that shape"
                )
        return tensors

    def unflatten_outputs(self, outputs: Sequence[Tensor]) -> object:
        """The flat tensor outputs in the structure that the model returns."""
        tensors = iter(outputs)
        fixed = self.fixed_outputs
        return tree_unflatten(
            [fixed[i] if i in fixed else next(tensors) for i in range(self.out_spec.num_leaves)], self.out_spec
        )
