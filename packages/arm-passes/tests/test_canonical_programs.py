"""Mutation, state, control flow, arguments, sizes and types, and the models that are refused."""

import io
import random

import pytest
import torch
from small_models import Function, assert_agrees, calls_in, checked, operators_in
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F

from arm_passes import ArmPassError, canonicalize
from arm_passes.program import constant_of, evaluate

VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x.permute(*range(1, x.ndim), 0),
    lambda x: x[x.shape[0] // 2 :],
    lambda x: x[..., ::2],
    lambda x: x[-1].unsqueeze(0),
    lambda x: x.reshape(-1),
    lambda x: x.flatten()[None],
    lambda x: x.chunk(2, -1)[-1],
    lambda x: x.unbind(-1)[0][None],
    lambda x: x.narrow(0, 0, 1),
    lambda x: x[None].diagonal(),
    lambda x: x.as_strided(x.shape[:1], x.stride()[:1]),
    lambda x: F.dropout(x, training=False),
    lambda x: x.detach().to(torch.float32),
    torch.Tensor.contiguous,
    torch.clone,
]
WRITES = [
    lambda x: x.mul_(-1.5),
    lambda x: x.add_(x.sum()),
    lambda x: x.copy_(x.flip(0).sin()),
    lambda x: x[..., :1].fill_(3),
    lambda x: x.masked_fill_(x > 0, -1),
    lambda x: x.index_put_((torch.tensor([-1]),), torch.tensor(7.0)),
]


@pytest.mark.parametrize("seed", range(20))
def test_random_writes_through_views(seed):
    def body(x):
        choose, tensors = random.Random(seed), [x * 2]
        for _ in range(12):
            tensors.append(choose.choice(VIEWS)(choose.choice(tensors)))
            if choose.random() < 0.5:
                choose.choice(WRITES)(choose.choice(tensors))
        return tensors

    torch.manual_seed(seed)
    checked(body, torch.randn(3, 4, 5))


def test_other_spellings_of_writes():
    def body(x, flags):
        y, mask, total = x.clone(), flags.clone(), torch.tensor([1.0, 2.0, 3.0])
        mask &= x[0] > 0
        y[:, mask] = 0
        y.unsqueeze_(0).transpose_(1, 2)
        total += x[1]
        torch.mul(x[0], 3, out=y[0, :, 1])
        return y, mask, total

    assert not checked(body, torch.randn(2, 3), torch.tensor([True, False, True])).states


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.position = nn.Buffer(torch.randn(4, 3)), nn.Buffer(torch.tensor(1))
        self.scale, self.last = nn.Buffer(torch.rand(3)), nn.Buffer(torch.ones(3), persistent=False)

    def forward(self, x):
        before = self.last * self.scale
        self.rows[self.position] = x
        self.position += 1
        self.last = before + x
        return before, self.rows.sum(0)


def test_buffers_that_change_become_state():
    program = checked(Cache(), torch.randn(3))
    assert sorted(state.name for state in program.states) == ["last", "position", "rows"]


def test_a_changed_input_is_noted():
    (note,) = checked(lambda x: x.mul_(2).sin(), torch.randn(3)).notes
    assert "in place" in note


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2)

    def step(self, i, x):
        return self.norm(self.conv(x)) + i

    def forward(self, x, flag):
        def repeated(y):
            return torch.while_loop(lambda i, z: i < 3, lambda i, z: (i + 1, self.step(i, z)), (0, y))[1]

        return torch.cond(flag, repeated, torch.neg, (x,))


def test_weights_are_constants_in_nested_bodies():
    model, x = Branches().eval().requires_grad_(False), torch.randn(1, 2, 3)
    program = canonicalize(export(model, (x, torch.tensor(True))), None, quantized=True)
    for flag, expected in ((False, -x), (True, model.step(2, model.step(1, model.step(0, x))))):
        torch.testing.assert_close(evaluate(program.module, [x, torch.tensor(flag)]), [expected])
    (convolution,) = [node for node in calls_in(program.module) if node.target is torch.ops.aten.convolution.default]
    assert constant_of(convolution.args[1]) is not None


def test_numbers_taken_from_tensors():
    size = torch.tensor(2)

    def body(x, i):
        y = torch.cond(x.sum().item() * 2 > 1, torch.sin, torch.cos, (x,))
        return y[i.item() - 1] * i.item(), x.new_ones(size.item()).sum() + x

    checked(body, torch.randn(3, 4), torch.tensor(2))


class Arguments(nn.Module):
    def forward(self, pair, times, unused, nothing=None, *, extra):
        y = pair[0] * times + pair[1]["offset"] - extra
        return {"twice": (y, y), "same": extra, "none": None, "size": y.shape[0], "fixed": torch.ones(2)}


def test_nested_keyword_and_fixed_arguments():
    x = torch.randn(3)
    args = [x, {"offset": x + 1}], 2.5, x + 2, None
    program = checked(Arguments(), *args, extra=x + 3)
    assert program.input_names == ["pair_0", "pair_1_offset", "unused", "extra"]
    for wrong_args, extra, message in [
        ((args[0], 3.0, *args[2:]), {"extra": x}, "fixed to 2.5"),
        (args, {"extra": x[1:]}, r"extra has shape \[2\].*\[3\]"),
        (args, {"extra": 1.0}, "extra must be a tensor"),
        (args, {}, "not arranged like.*pair_1_offset"),
    ]:
        with pytest.raises(ArmPassError, match=message):
            program.convention.flatten_inputs(wrong_args, extra)


class Sized(nn.Module):
    def forward(self, x, y):
        z = F.group_norm(x, 1).reshape(x.shape[0] * 2, -1) + torch.arange(y.shape[0])[:, None]
        z.t()[0].mul_(y)
        return z / x.shape[0]


@pytest.fixture(scope="module")
def dynamic():
    batch, file = Dim("batch", max=9), io.BytesIO()
    torch.export.save(
        export(Sized(), (torch.randn(3, 4), torch.randn(6)), dynamic_shapes=({0: batch}, {0: 2 * batch})), file
    )
    return torch.export.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(("sizes", "batch"), [(None, 3), ({"x": [5, 4]}, 5), ({"y": [2]}, 1)])
def test_dynamic_sizes_are_specialized(dynamic, sizes, batch):
    program = canonicalize(dynamic, None, quantized=True, sizes=sizes)
    assert_agrees(program, Sized(), (torch.randn(batch, 4), torch.randn(2 * batch)))
    assert f"[{batch}, 4]" in program.notes[0]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"z": [1]}, "the inputs are x, y"),
        ({"x": [4]}, "has 2 dimensions"),
        ({"x": [3, 5]}, "was exported as 4"),
        ({"x": [10, 4]}, "for 1 to 9"),
        ({"x": [3, 4], "y": [7]}, "making it 6"),
    ],
)
def test_impossible_sizes(dynamic, sizes, message):
    with pytest.raises(ArmPassError, match=message):
        canonicalize(dynamic, None, quantized=True, sizes=sizes)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_floats_are_converted_at_the_boundary(dtype):
    model, x = nn.Sequential(nn.Linear(4, 3), nn.Softmax(-1)).to(dtype), torch.randn(2, 4, dtype=dtype)
    program = canonicalize(export(model, (x,)), None, quantized=True)
    assert operators_in(program) == ["_to_copy", "linear", "_softmax", "_to_copy"]
    assert "computed in float32" in program.notes[0]
    assert_agrees(program, model, (x,), tolerance=1e-2)


def test_autocast_keeps_its_result_type():
    def body(x):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ x

    x = torch.rand(3, 3)
    assert_agrees(
        canonicalize(export(Function(body), (x,)), None, quantized=True), Function(body), (x,), tolerance=2e-2
    )


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (nn.Sequential(nn.BatchNorm1d(3)), (2, 3), r"batch_norm in 0 \(BatchNorm1d\).*model.eval\(\)"),
        (nn.Dropout(inplace=True), (2, 3), "training mode"),
        (nn.LSTM(3, 3, 2, dropout=0.5), (2, 1, 3), "training mode"),
        (Function(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)), (1, 2, 3), "training mode"),
        (
            Function(lambda x: x[x > 0]),
            (3,),
            r"index at small_models.py:\d+: its shape depends on the values",
        ),
        (Function(torch.nonzero), (3,), "depends on the values"),
        (Function(lambda x: x.new_ones(x.argmax().item())), (3,), "depends on the values"),
    ],
)
def test_refusals(model, shape, message):
    with pytest.raises(ArmPassError, match=message):
        canonicalize(export(model, (torch.randn(shape),)), None, quantized=True)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("signature.MAX_OPERATORS", "operators, and the limit is 2"),
        ("builder_pass.MAX_NODES", "beyond the limit of 2 nodes"),
        ("operators.recurrent.MAX_UNROLLED_STEPS", "14 steps, and the limit is 2"),
    ],
)
def test_limits(monkeypatch, limit, message):
    monkeypatch.setattr(f"arm_passes.canonical.{limit}", 2)
    monkeypatch.setattr("arm_passes.canonical.tracing._recipes", {})
    with pytest.raises(ArmPassError, match=message):
        canonicalize(export(nn.GRU(1, 1, bidirectional=True), (torch.randn(7, 1, 1),)), None, quantized=True)
