"""A state costs what changes: rows are written in place, and nothing is stored twice."""

import copy

import pytest
import torch
from torch import nn
from torch.export import export

import tosac
from tosac import TosacError
from tosac_tests.generative import CachedAttention
from tosac_tests.judging import net, run_both, scores

U55, U85 = "ethos-u55-128", "ethos-u85-256"
ROWS, WIDTH = 256, 32


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def kernels(compiled):
    return {kernel.name: kernel.elements for kernel in compiled.report.methods[0].cpu.kernels}


@pytest.mark.parametrize("target", [U55, U85])
def test_a_cache_is_stored_once_and_only_its_new_rows_leave_the_npu(target):
    slots, model = 512, CachedAttention(heads=2, head_width=32, slots=512).eval()
    calibration, unseen = ([(torch.randn(1, 1, 64), torch.tensor([i])) for i in range(count)] for count in (24, 6))
    compiled = tosac.compile(model, calibration[0], target, calibration)
    cache = 2 * 64 * slots
    assert sum(compiled.report.memory.planned_arenas) <= 1.2 * cache
    assert compiled.report.memory.flash < cache
    assert compiled.report.methods[0].cpu.copied < 1.1 * cache
    assert kernels(compiled)["aten::index_put_"] == 2 * 64
    assert max(kernels(compiled).values()) <= 2 * slots
    # The values lie as the matmul reads them.
    assert [state.shape[2:] for state in compiled.report.states] == [(slots, 32), (32, slots)]
    with torch.no_grad():
        assert min(min(scores(model(*inputs), run_both(compiled, *inputs))) for inputs in unseen) > 25


def by_slice(model, x, _):
    model.rows[3:4] = model.layer(x)
    return model.rows.sum(0)


def as_ring(model, x, position):
    model.rows[position % ROWS] = model.layer(x)
    return model.layer(model.rows[(position - torch.arange(2)) % ROWS])


def twice(model, x, position):
    model.rows.index_copy_(0, position, model.layer(x))
    between = model.rows.sum(0)
    model.rows.index_copy_(0, position + 1, model.layer(between[None]))
    return between + model.rows.sum(0)


def after_reading(model, x, position):
    y = model.layer(x + model.rows.sum(0))
    model.rows.index_copy_(0, position, y)
    return y


def through_a_view(model, x, position):
    model.rows.view(-1, WIDTH // 2).index_copy_(0, position, model.layer(x)[:, ::2])
    return model.rows.sum(0)


def while_the_old_rows_are_needed(model, x, position):
    old = model.rows.clone()
    model.rows.index_copy_(0, position, model.layer(x))
    return model.layer((model.rows - old).sum(0)), old[:8]


def from_its_own_rows(model, x, position):
    model.rows.index_copy_(0, position + 1, model.rows[:1] + model.layer(x))
    model.rows.index_copy_(0, torch.arange(ROWS).flip(0) + position * 0, model.rows.clone())
    return model.rows.sum(0)


def as_history(model, x, _):
    window = torch.cat([model.rows, model.layer(x)])
    model.rows.copy_(window[1:])
    return model.layer(window[-5::2])


IN_PLACE = [by_slice, as_ring, twice, after_reading, through_a_view]


@pytest.mark.parametrize(
    ("body", "target"),
    [
        *((body, target) for body in [*IN_PLACE, while_the_old_rows_are_needed] for target in ("portable", U85)),
        (from_its_own_rows, "portable"),
        (as_ring, U55),
        (as_history, U55),
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_each_way_to_write_agrees_with_eager_over_a_sequence(body, target, stock_runtime, tmp_path):
    model = net(body, layer=nn.Linear(WIDTH, WIDTH), rows=torch.zeros(ROWS, WIDTH))
    calibration, unseen = ([(torch.randn(1, WIDTH), torch.tensor([i])) for i in range(count)] for count in (12, 5))
    compiled, eager = tosac.compile(model, calibration[0], target, calibration), copy.deepcopy(model)
    with torch.no_grad():
        wanted = [copy.deepcopy(eager(*inputs)) for inputs in unseen]
    if target == "portable":
        compiled.save(tmp_path / "state.pte")
        got = [list(map(torch.from_numpy, each)) for each in stock_runtime.run(tmp_path / "state.pte", unseen)]
        assert min(scores(wanted, got)) > 100
    assert min(scores(wanted[1:], [run_both(compiled, *inputs) for inputs in unseen][1:])) > 20
    if body in IN_PLACE or body is as_history:
        assert "aten::copy_" not in kernels(compiled) and "aten::index_put.out" not in kernels(compiled)
    if body is as_ring:
        assert compiled.report.methods[0].cpu.copied < ROWS * WIDTH / 8
    if body in (as_history, after_reading) and target != "portable":
        assert len(compiled.partitions) == 1
        assert sum(compiled.report.memory.planned_arenas) < 1.2 * ROWS * WIDTH * 2


def test_a_write_is_no_fall_back_and_a_bad_position_is_an_error():
    model = net(after_reading, layer=nn.Linear(WIDTH, WIDTH), rows=torch.zeros(ROWS, WIDTH))
    samples = [(torch.randn(1, WIDTH), torch.tensor([i])) for i in range(4)]
    compiled = tosac.compile(model, samples[0], U55, samples, fallback=False)
    for position in -1, ROWS:
        with pytest.raises(TosacError, match="failed on these inputs"):
            compiled.run(samples[0][0], torch.tensor([position]))


@pytest.mark.parametrize("repeat", [torch.Tensor.repeat_interleave, lambda x, n, _: x.repeat(1, n, 1, 1)])
def test_heads_that_share_a_cache_read_the_right_rows(repeat):
    def body(model, queries, rows, position):
        shared = repeat(model.cache.index_copy_(2, position, rows), 3, 1)
        return nn.functional.scaled_dot_product_attention(queries, shared, shared)

    model = net(body, cache=torch.randn(1, 2, 8, 4))
    inputs = torch.randn(1, 6, 2, 4), torch.randn(1, 2, 2, 4), torch.arange(2)
    torch.testing.assert_close(tosac.compile(model, inputs, "portable").run(*inputs), model(*inputs))


class Outside(nn.Module):
    """Keeps its states in a plain object, so torch.export numbers them in the order of their use."""

    def __init__(self, holder, order):
        super().__init__()
        self.holder, self.order = holder, order

    def forward(self, x):
        first, second = (getattr(self.holder, name) for name in self.order)
        return first.add_(x) * 10 + second.mul_(2)


def test_tensors_that_export_only_numbers_are_matched_by_identity():
    def holder():
        return type("Holder", (), {})()

    one, other, x = holder(), holder(), torch.ones(2)
    one.a, one.b, other.a, other.b = (torch.zeros(2) for _ in range(4))
    methods = {order: export(Outside(one, order), (x,)) for order in ("ab", "ba")}
    compiled = tosac.compile(methods, target="portable")
    assert [int(compiled.methods[name](x)[0]) for name in ("ab", "ba")] == [10, 12]
    with pytest.raises(TosacError, match="make each state a buffer"):
        tosac.compile(methods | {"ba": export(Outside(other, "ba"), (x,))}, target="portable")


@pytest.mark.parametrize("has_state", [False, True])
def test_rotary_embeddings_hold_at_distant_positions(has_state):
    def body(model, x, position):
        angles = position[:, None].float() * model.frequencies
        x = model.rows.add_(x) if has_state else x
        return model.layer(x) * angles.cos() + x * angles.sin()

    model = net(body, layer=nn.Linear(8, 8), frequencies=0.5 ** torch.arange(8), rows=torch.zeros(1, 8))
    # With state, calibration need not have reached the position.
    samples = [(torch.randn(1, 8), torch.tensor([i if has_state else 30 * i])) for i in range(32)]
    compiled, inputs = tosac.compile(model, samples[0], U85, samples), (torch.randn(1, 8), torch.tensor([901]))
    assert min(scores(model(*inputs).detach(), run_both(compiled, *inputs))) > 25


@pytest.mark.parametrize(("precision", "least_db"), [("int8", 30), ("a16w8", 38)])
def test_a_tied_embedding_is_stored_once_for_size(precision, least_db):
    def body(model, tokens, position):
        model.rows.index_copy_(0, position, model.layer(model.embedding(tokens)))  # parts the table's two readers
        return model.head(model.rows.sum(0, keepdim=True).tanh())

    parts = {"embedding": nn.Embedding(1024, 128), "layer": nn.Linear(128, 128), "head": nn.Linear(128, 1024)}
    parts["head"].weight = parts["embedding"].weight
    model = net(body, **parts, rows=torch.zeros(64, 128))
    calibration, unseen = ([(torch.randint(1024, (1,)), torch.tensor([i])) for i in range(n)] for n in (6, 3))
    compiled = tosac.compile(model, calibration[0], U85, calibration, precision, optimize="size")
    assert len(compiled.partitions) == 2
    assert compiled.report.memory.flash < 1.6 * 1024 * 128
    with torch.no_grad():
        assert min(min(scores(model(*inputs), run_both(compiled, *inputs))) for inputs in unseen) > least_db
