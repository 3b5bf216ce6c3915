"""`tune`: Vela's estimates choose the forms."""

import torch

import tosac
from tosa_spec import Op
from tosac.search.tuning import _Tuner
from tosac_tests.judging import U85, net, run_both, scores

NARROW, WIDE = (1, 50, 3), (1, 200, 128)


def tuned_means(*shapes, tune=600):
    """A mean over rows is faster as REDUCE_SUM if it is small, and else as a convolution."""
    torch.manual_seed(0)
    model = net(lambda m, *inputs: [x.mean(1) for x in inputs])
    *samples, unseen = (tuple(torch.randn(shape) for shape in shapes) for _ in range(9))
    compiled = tosac.compile(model, unseen, U85, samples, tune=tune)
    assert compiled.report.verified and min(scores(model(*unseen), run_both(compiled, *unseen))) > 25
    return compiled


def test_each_layer_gets_the_form_that_suits_it():
    tuned, plain = tuned_means(NARROW, WIDE), tuned_means(NARROW, WIDE, tune=0)
    assert tuned.report.speed.cycles < plain.report.speed.cycles
    kinds = [{operator.op for operator in each.partitions[0].graph.operators} for each in (tuned, plain)]
    assert {Op.REDUCE_SUM, Op.DEPTHWISE_CONV2D} <= kinds[0] and Op.REDUCE_SUM not in kinds[1]


def test_layers_of_one_shape_are_priced_once(monkeypatch):
    priced, cycles = [], _Tuner._priced
    monkeypatch.setattr(_Tuner, "_priced", lambda *arguments: priced.append(1) or cycles(*arguments))
    tuned_means(NARROW, NARROW, NARROW, WIDE)
    assert len(priced) == 4


def test_a_budget_too_short_for_one_more_compile_changes_nothing():
    assert tuned_means(NARROW, tune=1e-9).partitions[0].tosa == tuned_means(NARROW, tune=0).partitions[0].tosa
