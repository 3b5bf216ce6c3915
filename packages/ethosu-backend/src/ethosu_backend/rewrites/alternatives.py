"""What to try when Vela miscompiles a graph in a way that no workaround foresaw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ethosu_backend.rewrites import forms
from tosa_opt.editor import Editor
from tosa_spec import Graph, Operator, Value

_Edit = Callable[[Editor, Operator], bool]

_FORMS: dict[str, _Edit] = {
    "with a table for its unsigned side": forms.unsigned_by_table,
    "with a shorter shift": forms.shift_operand_first,
    "from rounding shifts": forms.floor_by_rounding,
    "by arithmetic": forms.wrap_by_arithmetic,
    "by slices": forms.reverse_by_slices,
    "with its index twice": forms.gather_twice,
    "with its padding apart": forms.pad_apart,
}
_LAST_FORMS: dict[str, _Edit] = {
    "with a multiplier lowered in its last place": forms.lower_one_multiplier,
    "with its bias apart": forms.add_bias_apart,
}
_INEXACT = (forms.shift_operand_first, forms.lower_one_multiplier)


@dataclass(frozen=True)
class Alternative:
    """One other way to write an operator."""

    description: str
    _edit: _Edit

    def applied(self, graph: Graph, position: int) -> Graph | None:
        """A copy of the graph with the operator at that position changed, or None if it does not apply there."""
        editor = Editor(copy := _copied(graph))
        if not self._edit(editor, copy.operators[position]):
            return None
        editor.finish()
        return copy


def alternatives(operator: Operator, exact: bool) -> Iterator[Alternative]:
    """Other forms of an operator, then barriers to fusion around it. The cheapest come first.

    `exact` leaves out those that can change a result's last bit.
    """
    operands = [index for index, value in enumerate(operator.inputs) if value.data is None]
    edits = dict(_FORMS)
    for kind, before, after in (
        ("barrier", forms.barrier_before, forms.barrier_after),
        ("copy", forms.copy_before, forms.copy_after),
    ):
        edits |= {f"with a {kind} before operand {index}": partial(before, position=index) for index in operands[:4]}
        edits[f"with a {kind} after it"] = after
    edits["with a copy for the graph's output"] = forms.copy_for_output
    edits["between copies"] = forms.between_copies
    return (Alternative(name, edit) for name, edit in (edits | _LAST_FORMS).items() if not (exact and edit in _INEXACT))


def _copied(graph: Graph) -> Graph:
    """Constants and bodies are shared."""
    values = {value: Value(value.name, value.shape, value.dtype) for value in graph.inputs}
    copy = Graph(list(values.values()))
    for old in graph.operators:
        new = Operator(old.op, [values.get(value, value) for value in old.inputs], [], dict(old.attrs), old.location)
        new.outputs = [Value(value.name, value.shape, value.dtype, None, new) for value in old.outputs]
        values.update(zip(old.outputs, new.outputs, strict=True))
        copy.operators.append(new)
    copy.outputs = [values.get(value, value) for value in graph.outputs]
    return copy
