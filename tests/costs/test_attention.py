"""Products of two activations on the U55 and U65, from PyTorch to the executed payload."""

import pytest
import torch
from torch import nn

import tosac
from ethosu_backend import EthosUBackend
from tosac_tests.judging import U55, net, run_both, scores, sqnr_db

MODELS = {
    "attention": lambda: (nn.TransformerEncoderLayer(32, 2, 32, batch_first=True, norm_first=True), (1, 70, 32)),
    "gram matrix": lambda: (
        net(lambda m, x: (y := m.conv(x).relu().flatten(2)) @ y.transpose(1, 2), conv=nn.Conv2d(3, 40, 3)),
        (1, 3, 20, 20),
    ),
    "dynamic filter": lambda: (
        net(lambda m, x: x @ m.filters(x.mean(1)).view(1, 24, 20), filters=nn.Linear(24, 480)),
        (1, 300, 24),
    ),
}


def compiled_and_score(name, target=U55, **options):
    torch.manual_seed(0)
    model, shape = MODELS[name]()
    *samples, unseen = torch.rand(9, *shape) * 4 - 1
    compiled = tosac.compile(model.eval(), (unseen,), target, samples, accept_loss=True, **options)
    with torch.no_grad():
        return compiled, min(scores(model(unseen), run_both(compiled, unseen)))


@pytest.mark.parametrize(
    ("name", "target", "precision"),
    [*((name, U55, "int8") for name in MODELS), ("attention", U55, "a16w8"), ("attention", "ethos-u65-512", "int8")],
)
def test_they_run_on_the_mac_array_as_accurately(name, target, precision):
    ours, score = compiled_and_score(name, target, precision=precision)
    velas, before = compiled_and_score(name, target, precision=precision, runtime_weights=False)
    assert ours.report.verified and not ours.report.repairs and score > max(before - 1, 25)
    assert ours.report.speed.cycles < 0.7 * velas.report.speed.cycles
    assert "reorder the weights" in str(ours.report) and "reorder the weights" not in str(velas.report)


def test_faster_products_buy_no_less_accuracy():
    torch.manual_seed(0)
    model = nn.TransformerEncoderLayer(128, 1, 512, batch_first=True, norm_first=True).eval()
    with torch.no_grad():  # outliers, whose treatment is only just worth its time
        model.self_attn.out_proj.weight.mul_(30), model.linear2.weight.mul_(30)
        model.self_attn.in_proj_weight[:256].mul_(2)
        model.norm1.weight[:2], model.norm2.weight[:2] = 20, 20
    samples = list(zip(torch.randn(4, 1, 100, 128)))
    ours, velas = (
        tosac.compile(model, samples[0], U55, samples, accept_loss=True, verify=False, runtime_weights=each)
        for each in (True, False)
    )
    unseen = torch.randn(16, 1, 100, 128)
    with torch.no_grad():
        wanted, got, before = (torch.cat([run(x) for x in unseen]) for run in (model, ours.run, velas.run))
    assert ours.report.widths == velas.report.widths and "15-bit weights" in {each.width for each in ours.report.widths}
    assert sqnr_db(wanted, got) > sqnr_db(wanted, before) - 0.5


def test_the_option_is_not_ignored_for_a_back_end_that_is_given():
    with pytest.raises(tosac.TosacError, match="Give runtime_weights=False to the back end"):
        compiled_and_score("gram matrix", EthosUBackend(U55), runtime_weights=False)
