"""Each form is what the NPU runs faster or in less memory."""

import pytest
import torch
from small_models import prepare
from torch import nn

import tosac
from arm_passes import Strategy
from ethosu_backend import EthosUBackend
from tosa_opt.layout import assign_layouts
from tosa_spec import Interpreter, Op
from tosac_tests.judging import U55, U85, net, scores

BACKEND = EthosUBackend(U85)


def test_a_large_embedding_is_stored_in_bytes_even_on_the_cpu():
    torch.manual_seed(0)
    model, ids = nn.Sequential(nn.Embedding(4000, 32), nn.Linear(32, 8)).eval(), torch.randint(4000, (1, 50))
    model[0].weight.data *= torch.logspace(-1, 1, 4000)[:, None]
    for target in U55, U85:
        compiled = tosac.compile(model, (ids,), target, [(ids,)])
        assert compiled.report.memory.flash < 4000 * 32 * 1.25
        assert min(scores(model(ids), compiled.run(ids))) > 30


def test_the_steps_of_a_recurrent_layer_share_their_weights():
    torch.manual_seed(0)
    model, x = net(lambda m, x: m.gru(x)[0], gru=nn.GRU(8, 128)), torch.randn(10, 1, 8)
    weights = sum(parameter.numel() for parameter in model.parameters())
    assert len(tosac.compile(model, (x,), "TOSA-1.0+INT", [(x,)]).partitions[0].tosa) < 6 * weights


def run_with(prepared, x, strategy):
    """The stored result and Vela's cycles."""
    (delegate,) = prepared.lower(strategy=strategy).delegates
    graph = assign_layouts(delegate.graph, BACKEND.layout_costs)
    estimate = BACKEND.emit(graph).estimate
    return Interpreter(graph).run([delegate.inputs[0][1].store(x).numpy()])[0].astype(int), estimate.cycles


@pytest.mark.parametrize(
    ("choice", "build", "shape", "most_steps"),
    [
        ("fold_strides", lambda: nn.Conv2d(3, 32, 7, 2, 3), (1, 3, 64, 64), 0),
        ("maximum_by_halving", lambda: nn.Sequential(nn.Linear(8, 200), nn.Softmax(-1)), (1, 99, 8), 0),
        # The partial means are rounded to 16 bits.
        ("sum_by_convolution", lambda: nn.Sequential(nn.Conv2d(8, 64, 1), nn.AdaptiveAvgPool2d(1)), (1, 8, 28, 28), 8),
    ],
)
def test_a_default_strategy_is_faster_and_gives_the_same_result(choice, build, shape, most_steps):
    torch.manual_seed(0)
    x = torch.randn(shape)
    prepared = prepare(build(), [(x,)], BACKEND.device)
    (fast, fewer), (slow, more) = (run_with(prepared, x, Strategy(**{choice: on})) for on in (True, False))
    assert abs(fast - slow).max() <= most_steps
    assert fewer < more


def test_rows_as_height_gives_the_same_bits():
    torch.manual_seed(0)
    x = torch.randn(1, 64, 16)
    prepared = prepare(nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)), [(x,)], BACKEND.device)
    across, down = (run_with(prepared, x, Strategy(rows_as_height=on))[0] for on in (False, True))
    assert (across == down).all()


def test_a_pointwise_chain_after_a_product_is_one_table():
    model = net(lambda m, x: (lambda y: y * torch.sigmoid(y) + 1)(m.linear(x)), linear=nn.Linear(8, 8))
    x = torch.randn(600, 8)
    operators = [operator.op for operator in tosac.compile(model, (x,), U85, [(x,)]).partitions[0].graph.operators]
    assert [op for op in operators if op is not Op.RESHAPE] == [Op.CONV2D, Op.RESCALE, Op.TABLE]
