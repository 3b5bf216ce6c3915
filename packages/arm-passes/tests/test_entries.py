"""An entry names its operator's arguments, and each operator has one entry and one function of each kind."""

import pytest
import torch
from small_models import calls_in, checked
from torch import nn

from arm_passes.ir.call import ENTRIES, Call
from arm_passes.ir.operators import Cat, Conv, Layer, Where
from arm_passes.ir.registry import Registry

aten = torch.ops.aten


def test_a_view_reads_a_call_by_name():
    model = nn.ConvTranspose2d(4, 6, 3, (2, 1), (1, 0), (1, 0), groups=2, dilation=(1, 3))
    (node,) = calls_in(checked(model, torch.randn(1, 4, 5, 5)).module)
    conv = Layer.of(node)
    assert isinstance(conv, Conv) and conv.args == node.args
    for name in "stride", "padding", "output_padding", "dilation":
        assert tuple(getattr(conv, name)) == getattr(model, name)
    assert (conv.transposed, conv.groups, conv.axis) == (True, 2, 1)
    assert Cat.match(node) is None
    with pytest.raises(AssertionError, match="is no Cat"):
        Cat.of(node)


def test_data_leaves_out_conditions_and_indices():
    def body(flags, x, y, index):
        return torch.where(flags, x, y), x.index_copy(0, index, y), torch.cat([y, x]), x.cummin(0)

    program = checked(body, torch.tensor([True, False]), *torch.randn(2, 2), torch.tensor([1, 0]))
    flags, x, y, _ = program.inputs
    calls = list(map(Call.of, calls_in(program.module)))
    assert [call.data for call in calls[:4]] == [[x, y], [x, y], [y, x], []]
    assert isinstance(calls[0], Where) and calls[0].condition is flags


@pytest.mark.parametrize("op", [op for op in ENTRIES if isinstance(op, torch._ops.OpOverload)], ids=str)
def test_an_entry_has_a_node_wherever_the_schema_has_a_tensor(op):
    fields = [field for field in ENTRIES[op].__dataclass_fields__.values() if field.name in ENTRIES[op]._arguments]
    schema = [argument for argument in op._schema.arguments if not argument.kwarg_only][: len(fields)]
    assert ["Node" in str(field.type) for field in fields] == ["Tensor" in str(each.type) for each in schema]


def test_nothing_is_registered_twice():
    with pytest.raises(AssertionError, match="another entry"):
        type("Again", (Call,), {}, ops=[aten.cat.default])
    registry = Registry()
    registry.register(aten.flip, with_operator=True)(lambda op, x: (op, x))
    assert registry[aten.flip.default](3) == (aten.flip.default, 3)
    with pytest.raises(AssertionError, match="twice"):
        registry.register(aten.flip.default)(print)
