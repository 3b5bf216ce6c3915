"""A program computes what the eager modules do when their methods take turns, or it is refused."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export

import tosac
from tosac import TosacError
from tosac.cli import main
from tosac_tests.generative import writer_and_reader
from tosac_tests.judging import net, sqnr_db

X = torch.linspace(-1, 1, 32).reshape(4, 8)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def around(core, **bodies):
    """A module for each body. All hold the same `core`."""
    return {name: net(lambda m, x, body=body: body(m.core, x), core=core) for name, body in bodies.items()}


def turns(names, rounds=4):
    return [(name, (torch.randn(4, 8),)) for _ in range(rounds) for name in names]


def compile_methods(modules, calls=None, target="portable"):
    data = {"evaluation" if target == "portable" else "calibration": calls}
    return tosac.compile({name: (module, (X,)) for name, module in modules.items()}, target=target, **data)


def assert_as_eager(compiled, modules, least_db=100):
    calls = turns(modules)
    with torch.no_grad():
        wanted = torch.stack([modules[name](*inputs).clone() for name, inputs in calls])
    assert sqnr_db(wanted, torch.stack([compiled.methods[name](*inputs) for name, inputs in calls])) > least_db


@pytest.mark.parametrize(("target", "least_db"), [("portable", 100), ("ethos-u55-128", 28)])
def test_a_buffer_that_one_method_assigns_reaches_the_other(target, least_db):
    def encode(core, x):
        core.memory = core.layer(x)
        return core.memory.relu()

    core = net(None, layer=nn.Linear(8, 8), memory=torch.zeros(4, 8))
    modules, before = around(core, encode=encode, decode=lambda core, x: core.memory + 0.1 * x), core.memory
    compiled = compile_methods(modules, turns(modules, 16), target)
    assert core.memory is before and not before.any()
    assert_as_eager(compiled, modules, least_db)


def test_assigned_buffers_of_a_submodule_may_swap_and_be_returned():
    def delay(core, x):
        oldest, core.b, core.a = core.b, core.a, x
        return oldest

    modules = around(net(None, a=torch.ones(4, 8), b=torch.zeros(4, 8)), forward=delay)
    assert_as_eager(compile_methods(modules), modules)


@pytest.mark.parametrize(("start", "calls"), [(0, None), (0, 4), (100, 120)], ids=["no data", "at once", "late"])
def test_an_attribute_that_another_method_changes_is_named(start, calls):
    def encode(core, x):
        core.seen += 1
        return x * 2

    core = net(None)
    core.seen = 0
    modules = around(core, encode=encode, decode=lambda core, x: x * (1 + (core.seen > start)))
    with pytest.raises(tosac.AccuracyError, match=r"take turns.*changes core\.seen .*register_buffer"):
        compile_methods(modules, calls and turns(modules, calls))
    assert core.seen == 0


def test_a_counter_that_no_method_reads_does_no_harm():
    def count(core, x):
        core.seen += 1
        return x + 1

    core = net(None)
    core.seen = 0
    modules = around(core, first=count, second=count)
    assert_as_eager(compile_methods(modules, [*turns(modules), ("reset", ()), *turns(modules)]), modules)


def remember(core, x):
    return core.a.add_(x[: len(core.a)]).repeat(4 // len(core.a), 1)


@pytest.mark.parametrize("names", [("write", "read"), ("both",)])
def test_a_view_of_a_changed_buffer_is_refused(names):
    whole = torch.zeros(4, 8)
    bodies = {"write": remember, "read": lambda core, x: core.b + x, "both": lambda core, x: remember(core, x) + core.b}
    modules = around(net(None, a=whole, b=whole[1]), **{name: bodies[name] for name in names})
    with pytest.raises(TosacError, match=r"changes core\.a.* core\.b.* another view of the same memory"):
        compile_methods(modules)


def test_views_that_do_not_overlap_are_separate_states():
    whole = torch.zeros(4, 8)
    core = net(None, a=whole[::2], b=whole[1::2])
    modules = around(core, even=remember, odd=lambda core, x: core.b.sub_(x[:2]).repeat(2, 1) + core.a[0])
    assert_as_eager(compile_methods(modules), modules)


def test_two_tensors_on_the_same_elements_are_one_state():
    whole = torch.zeros(4, 8)
    modules = around(net(None, a=whole, b=whole.detach()), forward=lambda core, x: remember(core, x) + core.b)
    assert_as_eager(compile_methods(modules), modules)


def streams():
    return {
        name: net(lambda m, x: m.h.copy_(m.cell(x, m.h)) * 1, cell=nn.GRUCell(8, 8), h=torch.zeros(4, 8))
        for name in "ab"
    }


def test_unrelated_modules_keep_their_own_buffers_of_one_name():
    modules = streams()
    modules["twin"] = copy.deepcopy(modules["a"])
    assert_as_eager(compile_methods(modules), modules)


def test_exports_of_unrelated_modules_with_one_buffer_name_are_refused():
    with pytest.raises(TosacError, match="a and b come from different modules, and each has a buffer h"):
        tosac.compile({name: export(module, (X,)) for name, module in streams().items()}, target="portable")


def test_modules_that_count_on_a_name_to_pass_a_value_are_refused():
    modules = writer_and_reader()
    modules["read"].memory = modules["read"].memory.clone()
    with pytest.raises(TosacError, match="Register one tensor in both modules"):
        compile_methods(modules)


def test_between_files_the_name_decides(tmp_path):
    modules = writer_and_reader()
    for name, module in modules.items():
        torch.export.save(export(module, (X,)), tmp_path / f"{name}.pt2")
    compiled = tosac.compile({name: tmp_path / f"{name}.pt2" for name in modules}, target="portable")
    compiled.methods["write"](X), modules["write"](X)
    torch.testing.assert_close(compiled.methods["read"](X), modules["read"](X))


class Parities(nn.Module):
    def forward(self, X, nested, *rest, **named):
        for x in X, nested["k"][0], rest[0], named["z"]:
            X = X * 2 if x.shape[0] % 2 == 0 else X + 1
        return X


@pytest.mark.parametrize("strict", [False, True])
def test_sizes_keep_to_the_branches_that_the_export_took(strict):
    args, kwargs, free = (torch.ones(4), {"k": [torch.ones(6)]}, torch.ones(8)), {"z": torch.ones(10)}, {0: Dim.DYNAMIC}
    shapes = {"X": free, "nested": {"k": [free]}, "rest": (free,), "z": free}
    exported = export(Parities(), args, kwargs, dynamic_shapes=shapes, strict=strict)
    for name in "X", "nested_k_0", "rest_0", "z":
        with pytest.raises(TosacError, match=r"break a condition of the export, .*shape\[0\] % 2\) == 0"):
            tosac.compile(exported, target="portable", sizes={name: (7,)})
    compiled, longer = tosac.compile(exported, target="portable", sizes={"X": (12,)}), (torch.ones(12), *args[1:])
    assert torch.equal(compiled.run(*longer, **kwargs), Parities()(*longer, **kwargs))


class Twins(nn.Module):
    def forward(self, H, h):
        return H - h


class Capitals(nn.Module):
    def forward(self, A, B):
        return A - B


@pytest.mark.parametrize(("model", "arrays"), [(Twins(), {"h": 1, "H": 5}), (Capitals(), {"B": 1, "A": 5})])
def test_run_gives_each_array_to_the_parameter_of_its_name(model, arrays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tosac.compile(model, (X, -X), "portable").save("model.pte")
    np.savez("in.npz", **{name: np.full((4, 8), value, np.float32) for name, value in arrays.items()})
    with pytest.raises(SystemExit) as stop:
        main(["run", "model.pte", "--inputs", "in.npz", "-o", "out.npz"])
    assert stop.value.code == 0 and (np.load("out.npz")["output0"] == 4).all()


def test_io_tells_parameters_apart_by_their_case():
    samples = [(torch.randn(4, 8), torch.randn(4, 8)) for _ in range(8)]
    report = tosac.compile(Twins(), samples[0], "TOSA-1.0+INT", samples, io={"h": "int8"}).report
    assert [(port.name, port.dtype) for port in report.inputs] == [("H", "float32"), ("h", "int8")]


STORES = {
    "whole": lambda cache, x: cache.copy_(cache / 2 + x),
    "row": lambda cache, x: cache.__setitem__(1, x[0]),
    "indexed": lambda cache, x: cache.index_copy_(0, torch.tensor([2]), x[:1]),
}


@pytest.mark.parametrize("store", STORES.values(), ids=STORES)
def test_an_input_that_serves_as_a_cache_must_be_returned(store):
    def body(_, cache, x):
        store(cache, x)
        return cache.sum(0), cache

    with pytest.raises(TosacError, match=r"stores values in its input inputs_0.*make it a buffer, or return it"):
        tosac.compile(net(lambda *args: body(*args)[0]), (X, -X), "portable")
    torch.testing.assert_close(
        tosac.compile(net(body), (X, -X), "portable").run(X, 2 * X), body(None, X.clone(), 2 * X)
    )


def test_an_input_may_be_preprocessed_in_place():
    def body(_, x, mask):
        x[mask > 0] = 0
        x[:, 0] *= 2
        return x.sum(0)

    torch.testing.assert_close(tosac.compile(net(body), (X, -X), "portable").run(X, X), body(None, X.clone(), X))


def test_a_counter_that_matters_late_is_named():
    def warm_up(model, x):
        model.steps += 1
        return x * (model.steps > 300)

    model = net(warm_up)
    model.steps = 0
    with pytest.raises(tosac.AccuracyError, match=r"call 301.*changes steps"):
        compile_methods({"forward": model})
