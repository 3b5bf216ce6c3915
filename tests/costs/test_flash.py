"""A limit on flash costs cycles only as far as it must, and methods store a common layer once."""

import pytest
import torch
from torch import nn
from torch.export import Dim, export

import ethosu_backend.compiler
import tosac
from arm_passes import PreparedProgram
from tosac_tests.judging import U55, U85, net, sqnr_db

DEPTH = 192


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def in_two_sizes(rows, gain=1, depth=DEPTH, layers=4):
    """Compiles one model for that many rows and for two. The two rows are `gain` times as large."""
    model = nn.Sequential(*(nn.Linear(depth, depth, bias=False) for _ in range(layers))).eval()
    program = export(model, (torch.zeros(1, 4, depth),), dynamic_shapes=[{1: Dim("rows", max=128)}])
    *samples, long, short = (
        x for _ in range(9) for x in (torch.randn(1, rows, depth), gain * torch.randn(1, 2, depth))
    )

    def compiled(target, least_db=30, **options):
        sizes = {"input": [long.shape, short.shape]}
        result = tosac.compile(program, None, target, samples, "int8", sizes=sizes, **options)
        results = [result.simulate(x) for x in (long, short)]
        assert min(sqnr_db(model(x).detach(), y) for x, y in zip((long, short), results, strict=True)) > least_db
        return result.report, torch.cat(results, 1)

    return compiled


@pytest.mark.parametrize(("target", "rows"), [(U85, 64), (U55, 100)])
def test_a_limit_gives_common_layers_one_encoding_and_the_same_bits(target, rows):
    compiled = in_two_sizes(rows)
    free, wanted = compiled(target)
    costs = [free.speed.cycles]
    for share in 0.9, 0.65:
        fitted, got = compiled(target, max_flash=int(free.memory.flash * share))
        assert fitted.memory.flash <= free.memory.flash * share and torch.equal(got, wanted)
        costs.append(fitted.speed.cycles)
    assert costs == sorted(costs)


def test_an_npu_that_waits_for_weights_shares_them_unasked():
    report, _ = in_two_sizes(24, depth=768, layers=1)(U55)
    assert report.memory.shared_weights > 0.45 * report.memory.weights


def test_unlike_ranges_are_pooled_only_if_the_limit_needs_it():
    compiled = in_two_sizes(64, gain=4)
    free, wanted = compiled(U85)
    assert torch.equal(compiled(U85, max_flash=free.memory.flash)[1], wanted)
    assert compiled(U85, 20, max_flash=int(free.memory.flash * 0.65))[0].memory.shared_weights


def test_common_layers_get_the_same_coarser_weights():
    report, _ = in_two_sizes(64)(U85, 20, weight_bits="auto", max_flash=4 * DEPTH**2 * 6 // 8 + 28_000)
    assert report.memory.shared_weights > 0.45 * report.memory.weights


@pytest.mark.parametrize("weight_bits", [8, "auto"])
def test_an_embedding_is_tied_only_if_the_program_does_not_fit_without(weight_bits):
    parts = {"embedding": nn.Embedding(512, 128), "head": nn.Linear(128, 512)}
    parts["head"].weight = parts["embedding"].weight
    model = net(lambda m, tokens: m.head(m.embedding(tokens).tanh()), **parts)
    *samples, unseen = torch.randint(512, (9, 4))
    free = tosac.compile(model, (unseen,), U85, samples)
    flash = free.report.memory.flash
    roomy, tight = (
        tosac.compile(model, (unseen,), U85, iter(samples), weight_bits=weight_bits, max_flash=most)
        for most in (flash, int(flash * 0.7))
    )
    assert roomy.partitions[0].payload == free.partitions[0].payload
    assert sum("reads the embedding table" in note for note in tight.report.notes) == 1
    assert sqnr_db(model(unseen).detach(), tight.simulate(unseen)) > 30


def test_weights_that_fit_are_not_measured_and_a_u55_is_not_asked_to_compress(monkeypatch):
    runs, run_vela = [], ethosu_backend.compiler.run_vela
    monkeypatch.setattr(PreparedProgram, "weight_steps", None)
    monkeypatch.setattr("ethosu_backend.compiler.run_vela", lambda *given: runs.append(given) or run_vela(*given))
    model, rows = nn.Linear(64, 64).eval(), torch.randn(8, 64)
    tosac.compile(model, (rows[:1],), U55, rows, weight_bits="auto", max_flash=1 << 20)
    runs.clear()
    with pytest.raises(tosac.TosacError, match="flash"):
        tosac.compile(model, (rows[:1],), U55, rows, max_flash=1000)
    assert len({budget for *_, budget in runs}) == len({budget.optimize for *_, budget in runs})
