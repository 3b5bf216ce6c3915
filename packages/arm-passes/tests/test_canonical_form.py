"""The canonical graph is as small as promised, shares weights, and is the same every time."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from small_models import calls_in, checked, operators_in
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from arm_passes import canonicalize, origin_of
from arm_passes.program import constant_of


def test_equal_calls_merge_and_movements_cancel():
    def body(x):
        x.cos()
        return x.t().t().flatten().view(3, 4).sin() + x[:, :].sin()

    assert operators_in(checked(body, torch.randn(3, 4))) == ["sin", "add"]


def test_a_layer_with_two_users_keeps_its_scale_apart():
    weight = torch.randn(3, 4)
    program = checked(lambda x: ((y := F.linear(x, weight)) * 2, y), torch.randn(2, 4))
    assert operators_in(program) == ["linear", "mul"]


@pytest.mark.parametrize("mask", [lambda: torch.zeros(4, 4), lambda: torch.arange(4).expand(4, 4) >= 0])
def test_a_mask_that_hides_nothing_disappears(mask):
    program = checked(lambda x: F.scaled_dot_product_attention(x, x, x, mask()), torch.randn(1, 4, 8))
    assert operators_in(program) == ["permute", "bmm", "mul", "_softmax", "bmm"]


def test_a_padding_mask_is_not_compared_as_a_float():
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True), torch.randn(2, 4, 8)
    padding = torch.arange(4) >= torch.tensor([[4], [2]])
    assert "ne" not in operators_in(checked(layer, x, x, x, key_padding_mask=padding, need_weights=False))


def test_a_recurrent_layer_projects_its_input_once():
    assert operators_in(checked(nn.LSTM(3, 4), torch.randn(5, 1, 3))).count("linear") == 5  # the first state is zero


def test_filling_row_by_row_is_one_cat():
    def body(x):
        rows = torch.empty(5, 3)
        for i in range(5):
            rows[i] = x * (i + 2)
        return rows

    assert operators_in(checked(body, torch.randn(3))).count("cat") == 1


def constants_in(program):
    return [data for node in program.module.graph.nodes if (data := constant_of(node)) is not None]


def test_expanded_constants_are_stored_once():
    row = torch.randn(300)
    program = checked(
        lambda x: (torch.cat([x, (row.expand(300, 300) + 1)]), x.new_zeros(200, 200)), torch.randn(1, 300)
    )
    assert sum(data.numel() for data in constants_in(program)) == 301


def test_unchanged_weights_are_shared_and_nothing_is_written_to():
    model = nn.Sequential(nn.Conv1d(2, 3, 1), nn.BatchNorm1d(3), nn.ReLU(inplace=True), nn.Linear(4, 5)).eval()
    model[1].running_var.fill_(4)
    exported = torch.export.export(model, (torch.randn(1, 2, 4),))
    graph, weights = str(exported), {name: tensor.clone() for name, tensor in model.state_dict().items()}
    program = canonicalize(exported, None, quantized=True)
    assert model[3].weight.data_ptr() in [data.data_ptr() for data in constants_in(program)]
    assert str(exported) == graph
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_origins_survive_rewrites():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2))

        def forward(self, x):
            return self.layers(x).relu_()

    program = checked(Block(), torch.randn(1, 2, 3))
    origins = {node.target.__name__: origin_of(node) for node in calls_in(program.module)}
    source = f"test_canonical_form.py:{Block.forward.__code__.co_firstlineno + 1}"
    assert str(origins["convolution.default"]) == f"conv1d in layers.0 (Conv1d) at {source}"
    assert str(origins["clamp.default"]) == f"relu at {source}"


def test_threads_give_the_same_graphs(monkeypatch):
    monkeypatch.setattr("arm_passes.canonical.tracing._MAX_CACHED_RECIPES", 0)
    monkeypatch.setattr("arm_passes.canonical.tracing._recipes", {})
    models = nn.TransformerEncoderLayer(8, 2, 16), nn.GRU(8, 4)
    programs = [torch.export.export(model.eval(), (torch.randn(5, 1, 8),)) for model in models] * 4

    def text(exported):
        return str(canonicalize(exported, None, quantized=True).module.graph)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, programs)) == list(map(text, programs))
    assert not is_in_torch_dispatch_mode()


def test_an_operator_that_cannot_be_reduced_stays():
    program = checked(lambda x: (x.topk(2).indices, F.max_pool2d(x, 2, return_indices=True)), torch.randn(1, 4, 4))
    assert {"topk", "max_pool2d_with_indices"} <= set(operators_in(program))
