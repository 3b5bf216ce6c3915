"""vm-builder against the stock ExecuTorch runtime and exporter."""

import random
from itertools import combinations

import numpy as np
import pytest

import exir_schema as et
from vm_builder import ExecBuilder, Label, TensorType, VirtualMachine, from_program, planned_tensors, to_program

T, FLAG, COUNT = TensorType((6,), "int32"), TensorType((), "bool"), TensorType((), "int32")
CALLS = [[x, y] for x, y in np.random.default_rng(0).integers(-9, 9, (4, 2, 6), dtype="int32")]


def out_variant(function):
    """Writes in place when the shapes allow it, and returns the result for tensors of dynamic shape."""

    def kernel(*args):
        result = np.asarray(function(*args[:-1]), args[-1].dtype)
        if result.shape == args[-1].shape:
            args[-1][...] = result
        return result

    return kernel


def split(x, sizes, dim, outs):
    for out, part in zip(outs, np.split(x, np.cumsum(sizes), dim), strict=False):
        out[...] = part


def largest(x, dim, keepdim, values, indices):
    """Only a program of dynamic shapes calls this, so returning the results is enough."""
    return x.max(dim, keepdims=keepdim), x.argmax(dim, keepdims=keepdim)


KERNELS = {
    name: out_variant(function)
    for name, function in {
        "aten::add.out": lambda a, b, alpha: a + alpha * b,
        "aten::cat.out": np.concatenate,
        "aten::fmod.Scalar_out": np.fmod,
        "aten::lt.Scalar_out": np.less,
        "aten::mul.out": np.multiply,
        "aten::select_copy.int_out": lambda x, dim, index: x.take(index, dim),
        "dim_order_ops::_to_dim_order_copy.out": lambda x, non_blocking, order: x,
        "aten::sum.IntList_out": lambda x, dims, keepdim, dtype: x.sum(dims or None, keepdims=keepdim),
    }.items()
} | {"aten::split_with_sizes_copy.out": split, "aten::max.dim_max": largest}


def run_here(executable, calls):
    forward = VirtualMachine(executable, registry=KERNELS)["forward"]
    return [list(forward(*inputs)) for inputs in calls]


def assert_all_agree(executable, stock_runtime, calls=CALLS):
    """Unplanned on our machine, over the planned arena on our machine, and in the stock runtime."""
    data = et.serialize_program(to_program(executable))
    expected = run_here(executable, calls)
    np.testing.assert_equal(run_here(from_program(et.read_program(data)), calls), expected)
    np.testing.assert_equal(stock_runtime.run(data, calls), expected)
    return expected


def kernel(b, name, *args, out=T):
    return b.emit_kernel(f"aten::{name}", args, [out])[0]


def sums_below_zero(b, x):
    return kernel(b, "lt.Scalar_out", kernel(b, "sum.IntList_out", x, [0], False, np.int32, out=COUNT), 0, out=FLAG)


def test_a_branch_and_state(stock_runtime):
    b = ExecBuilder()
    with b.method("forward", [T, T]) as (x, y):
        total = b.emit_state("total", np.arange(6, dtype="int32"))
        (step,) = b.emit_cond(sums_below_zero(b, x), lambda: [kernel(b, "mul.out", x, y)], lambda: [y])
        b.emit_copy(total, kernel(b, "add.out", total, step, 1))
        b.emit_return([total])
    assert {x.sum() < 0 for x, _ in CALLS} == {True, False}
    expected = np.arange(6) + np.cumsum([x * y if x.sum() < 0 else y for x, y in CALLS], axis=0)
    np.testing.assert_equal(assert_all_agree(b.get(), stock_runtime), expected[:, None])


def random_values(b, rng, values, state, depth):
    """Emits a few statements, and returns two of the tensors then in scope."""
    values = list(values)

    def nested(*more):
        return random_values(b, rng, [*values, *more], state, depth - 1)

    for _ in range(rng.randint(1, 5)):
        x, y = rng.choice(values), rng.choice(values[-3:])
        kind = rng.choice(["add", "add", "view", "rotate", "constant", "store", *["cond", "while"] * min(depth, 1)])
        if kind == "add":
            values.append(kernel(b, "fmod.Scalar_out", kernel(b, "add.out", x, y, rng.choice([-2, 3])), 101))
        elif kind == "view":
            values.append(b.emit_view(b.emit_view(y, (2, 3)), (6,)))
        elif kind == "rotate":
            types = [TensorType((size,), "int32") for size in (1, 5)]
            parts = b.emit_kernel("aten::split_with_sizes_copy.out", [y, [1, 5], 0], types, out_list=True)
            values.append(kernel(b, "cat.out", parts[::-1], 0))
        elif kind == "constant":
            values.append(np.arange(6, dtype="int32") - rng.randrange(6))
        elif kind == "store":
            b.emit_copy(state, b.emit_clone(y))
        elif kind == "cond":
            values += b.emit_cond(sums_below_zero(b, y), nested, nested)
        else:
            values += b.emit_while(
                lambda c: kernel(b, "lt.Scalar_out", c[0], rng.randrange(4), out=FLAG),
                lambda c: [
                    kernel(b, "add.out", c[0], np.ones((), "int32"), 1, out=COUNT),
                    *nested(*c[1:]),
                ],
                [np.zeros((), "int32"), x, y],
            )[1:]
    return [values[-1], rng.choice(values)]


def random_program(seed):
    b, rng = ExecBuilder(), random.Random(seed)
    with b.method("forward", [T, T]) as inputs:
        state = b.emit_state("state", np.full(6, 7, "int32"))
        first = random_values(b, rng, [state, *inputs], state, 2)
        b.emit_return([*first, *random_values(b, rng, [*inputs, *first], state, 2), state])
    return b.get()


@pytest.mark.parametrize("seed", range(80))
def test_random_programs_give_the_same_results(stock_runtime, seed):
    assert_all_agree(random_program(seed), stock_runtime)


def test_scalar_loops_early_returns_and_frees(stock_runtime):
    b, top, end, early = ExecBuilder(), Label(), Label(), Label()
    with b.method("forward", [T, T]) as (x, y):
        index, chosen = b.new_register(), b.new_register()
        b.emit_move(index, 0)
        b.emit_move(chosen, x)
        b.place(top)
        b.emit_if(b.emit_value("executorch_prim::lt.Scalar", [index, 3]), end)
        view = b.emit_view(chosen, (6,))
        b.emit_copy(y, kernel(b, "add.out", y, view, index))
        b.emit_free(view)
        negative = b.emit_value("vm.builtin.read_if_cond", [sums_below_zero(b, y)])
        b.emit_move(chosen, y)
        b.emit_call("executorch_prim::add.Scalar", [index, 1], index)
        b.emit_if(negative, early)
        b.emit_goto(top)
        b.place(end)
        b.emit_return([x, index])
        b.place(early)
        b.emit_return([y, index])
    results = assert_all_agree(b.get(), stock_runtime)
    assert {index for _, index in results} == {1, 3}
    assert any(isinstance(call, et.FreeCall) for call in to_program(b.get()).method().calls())


def test_every_scalar_primitive(stock_runtime):
    integers, mixed = [(7, 2), (-7, 2), (7, -2), (3, 3)], [(-7.5, 2.0), (2, 0.5)]
    binary = ["add", "sub", "mul", "floordiv", "truediv", "eq", "lt", "le", "gt", "ge"]
    unary = ["ceil", "round", "trunc", "neg", "sym_int", "sym_float"]
    cases = {f"{name}.Scalar": integers + mixed for name in binary}
    cases |= dict.fromkeys(["mod.Scalar", "mod.int", "floordiv.int", "sym_max.Scalar", "sym_min.Scalar"], integers)
    cases |= {f"{name}.Scalar": [(2.5,), (-3.5,), (0.7,)] for name in unary}
    cases |= {"sym_not.Scalar": [(True,), (False,)], "sym_ite.Scalar": [(True, 1, 2), (False, 1, 2)]}
    assert {f"executorch_prim::{name}" for name in [*cases, "et_view.default", "et_copy_index.tensor"]} == {
        name for name in stock_runtime.kernels() if name.startswith("executorch_prim")
    }
    for name, operands in cases.items():
        b = ExecBuilder()
        with b.method("forward"):
            b.emit_return([b.emit_value(f"executorch_prim::{name}", args) for args in operands])
        try:
            assert_all_agree(b.get(), stock_runtime, [[]])
        except AssertionError as error:
            pytest.fail(f"{name}: {error}")


@pytest.fixture(scope="module")
def exported():
    """A stock export with a dynamic batch, views, a branch, a map, state, several results and channels-last data."""
    import torch
    from executorch.exir import ExecutorchBackendConfig, to_edge
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
    from functorch.experimental.control_flow import map as map_rows

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.arange(6.0))
            self.register_buffer("scale", torch.arange(8.0).reshape(1, 2, 2, 2).to(memory_format=torch.channels_last))

        def forward(self, x, rows, image, alpha):
            self.total.add_(x.sum(0), alpha=alpha)
            # The map goes first: the stock planner would let its body overwrite the branch's result.
            mapped = map_rows(lambda row, other: row * other, rows, rows.sum(0))
            chosen = torch.cond(x.sum() < 0, lambda t: t * t, lambda t: t + t, (self.total * self.total,))
            return chosen, mapped, *(x * x).view(x.shape[0] * 2, 3).max(1), (image * self.scale).sum(1)

    example = (torch.ones(3, 6), torch.ones(2, 6), torch.ones(1, 2, 2, 2).to(memory_format=torch.channels_last), 2)
    shapes = ({0: torch.export.Dim("batch", min=2, max=5)}, None, None, None)
    edge = to_edge(torch.export.export(Model(), example, dynamic_shapes=shapes))
    program = edge.to_executorch(ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["total"])]))
    return Model(), et.read_program(program.buffer)


@pytest.mark.filterwarnings("ignore:Mutation on a buffer")
def test_a_stock_export_runs_as_pytorch_does(exported):
    import torch

    model, program = exported
    kinds = [each.kind for each in planned_tensors(program)]
    assert (kinds.count("state"), kinds.count("input")) == (1, 3)
    rng = np.random.default_rng(1)
    shapes = [[(batch, 6), (2, 6), (1, 2, 2, 2)] for batch in (2, 5, 3, 4)]
    calls = [[rng.integers(-9, 9, shape).astype("f4") for shape in each] for each in shapes]
    assert {x.sum() < 0 for x, *_ in calls} == {True, False}
    expected = [[result.numpy() for result in model(*map(torch.from_numpy, inputs), 2)] for inputs in calls]
    np.testing.assert_equal(run_here(from_program(program), [[*inputs, 2] for inputs in calls]), expected)
    for inputs, message in [
        ([*calls[0], 3], "exported for the input 2"),
        ([np.ones((6, 6), "f4"), *calls[0][1:], 2], "at most"),
    ]:
        with pytest.raises(ValueError, match=message):
            run_here(from_program(program), [inputs])


def test_planned_tensors_never_share_bytes_while_live():
    for seed in range(30):
        tensors = planned_tensors(to_program(random_program(seed)))
        assert [each.kind for each in tensors].count("state") == 1
        for a, b in combinations(tensors, 2):
            together = a.arena == b.arena and a.first <= b.last and b.first <= a.last
            assert not (together and a.offset < b.offset + b.size and b.offset < a.offset + a.size), (a, b)
