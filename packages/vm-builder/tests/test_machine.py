import numpy as np
import pytest

from vm_builder import ExecBuilder, ExecutionError, Label, UsageError, VirtualMachine

FLOAT = np.dtype("float32")


def countdown(through_closure=False):
    """`sum_to(n)` calls itself n times."""
    b, base = ExecBuilder(), Label()
    with b.function("sum_to", 1, ["n"]):
        b.emit_if(b.r(0), base)
        args = [b.emit_value("sub", [b.r(0), 1])]
        name, head = ("vm.builtin.invoke_closure", [b.vm_state(), b.f("sum_to")]) if through_closure else ("sum_to", [])
        b.emit_ret(b.emit_value("add", [b.emit_value(name, head + args), b.r(0)]))
        b.place(base)
        b.emit_ret(b.r(0))
    return b.get()


@pytest.fixture
def pair(b, machine):
    with b.function("pair", 2, ["x", "y"]):
        inner = b.emit_value("vm.builtin.make_tuple", [b.r(1)])
        b.emit_ret(b.emit_value("vm.builtin.make_tuple", [b.r(0), inner]))
    return machine(b.get())


@pytest.mark.parametrize("through_closure", [False, True])
def test_recursion_is_deep_and_has_a_limit(machine, through_closure):
    assert machine(countdown(through_closure))["sum_to"](20_000) == 200_010_000
    limited = machine(countdown(through_closure), max_depth=50)["sum_to"]
    with pytest.raises(ExecutionError, match="max_depth, which is 50"):
        limited(50)
    assert limited(49) == 1225


def test_none_is_an_argument_like_any_other(pair):
    assert pair["pair"](None, None) == (None, (None,))


def test_mistakes_are_named(machine, pair):
    with pytest.raises(ExecutionError, match="no function is given for sub, add"):
        VirtualMachine(countdown())
    with pytest.raises(UsageError, match="only on the CPU"):
        machine(countdown(), device="cuda")
    with pytest.raises(UsageError, match=r"no function 'main'; it has \['pair'\]"):
        pair["main"]
    with pytest.raises(UsageError, match="takes 2 arguments, not 1"):
        pair["pair"](1)
    with pytest.raises(ExecutionError, match="int or a bool, not a float"):
        machine(countdown())["sum_to"](0.5)


def test_a_kernels_exception_says_where_it_happened(machine):
    with pytest.raises(ZeroDivisionError) as caught:
        machine(countdown(), registry={"sub": lambda a, b: a / 0, "add": max})["sum_to"](1)
    assert caught.value.__notes__ == ["in function 'sum_to', instruction 1, calling sub"]


def test_captured_values_come_last(b, machine):
    with b.function("three", 3):
        b.emit_ret(b.emit_value("vm.builtin.make_tuple", map(b.r, range(3))))
    with b.function("main"):
        inner = b.emit_value("vm.builtin.make_closure", [b.f("three"), "first"])
        b.emit_ret(b.emit_value("vm.builtin.make_closure", [inner, "second"]))
    vm = machine(b.get())
    assert vm.invoke_closure(vm["main"](), "given") == ("given", "second", "first")


def test_stateful_calls(pair):
    with pytest.raises(ValueError, match="call set_input first"):
        pair.invoke_stateful("pair")
    pair.set_input("pair", 2.5, x=1)
    with pytest.raises(ValueError, match="call invoke_stateful first"):
        pair.get_outputs("pair")
    pair.invoke_stateful("pair")
    x, (y,) = pair.get_outputs("pair")
    assert (x, x.dtype, y, y.dtype) == (1, np.int32, 2.5, np.float32)
    for args, kwargs, message in [([1], {"z": 2}, "no parameter 'z'"), ([1], {}, "takes 2"), ([2**31, 0], {}, "int32")]:
        with pytest.raises(UsageError, match=message):
            pair.set_input("pair", *args, **kwargs)


def test_saved_functions_keep_their_arguments(pair):
    array = np.ones(2)
    pair.save_function("pair", "kept", array, y="text")
    pair.save_function("pair", "quiet", 1, 2, include_return=False)
    array[:] = 0
    np.testing.assert_equal(pair["kept"](), ([1, 1], ("text",)))
    assert pair["quiet"]() is None
    with pytest.raises(UsageError, match="another name"):
        pair.save_function("pair", "pair", 1, 2)


def test_the_instrument_surrounds_every_call(machine):
    vm, seen = machine(countdown()), []
    vm.set_instrument(lambda function, name, before, result, *args: seen.append((name, before, result, *args)))
    assert vm["sum_to"](1) == 1
    assert seen == [
        *(("sub", True, None, 1, 1), ("sub", False, 0, 1, 1)),
        *(("sum_to", True, None, 0), ("sum_to", False, 0, 0)),
        *(("add", True, None, 0, 1), ("add", False, 1, 0, 1)),
    ]


def test_the_instrument_sees_dtypes_unchanged_and_can_skip(b, machine):
    with b.function("main"):
        b.emit_ret(b.emit_value("vm.builtin.copy", [FLOAT]))
    vm, seen = machine(b.get()), []
    vm.set_instrument(lambda function, name, before, result, arg: seen.append(arg) or 1)
    assert vm["main"]() is None
    assert isinstance(seen[0], np.dtype)
    vm.set_instrument(None)
    assert vm["main"]() == FLOAT


def test_the_profile_lists_each_call(machine):
    profile = machine(countdown()).profile("sum_to", 2)
    assert profile.result == 3
    assert (
        " ".join(f"{call.name}/{call.depth}" for call in profile.calls) == "sub/0 sum_to/0 sub/1 sum_to/1 add/1 add/0"
    )
    outermost = sum(call.seconds for call in profile.calls if call.depth == 0)
    assert sum(call.own_seconds for call in profile.calls) == pytest.approx(outermost)
    assert sorted(row.split()[::3] for row in str(profile).splitlines()[1:]) == [
        ["2", "add"],
        ["2", "sub"],
        ["2", "sum_to"],
    ]


def test_the_time_evaluator_runs_as_often_as_asked(machine):
    runs = []
    vm = machine(countdown(), registry={"sub": lambda a, b: runs.append(a) or 0, "add": max})
    timing = vm.time_evaluator("sum_to", "cpu", number=4, repeat=3)(1)
    assert (len(runs), len(timing.results)) == (13, 3)
    assert timing.min <= min(timing.mean, timing.median) <= timing.max and timing.std <= timing.max


@pytest.fixture
def builtin():
    def call(name, *args):
        b = ExecBuilder()
        with b.function("main", len(args)):
            b.emit_ret(b.emit_value(f"vm.builtin.{name}", map(b.r, range(len(args)))))
        return VirtualMachine(b.get())["main"](*args)

    return call


def test_tensors_and_views_share_their_storage(builtin):
    storage = builtin("alloc_storage", None, (8,), 0, FLOAT, "global")
    whole, half = (builtin("alloc_tensor", storage, offset, shape, FLOAT) for offset, shape in [(0, (8,)), (16, (4,))])
    builtin("reshape", half, (2, 2))[1] = 7
    assert whole.tolist() == [0, 0, 0, 0, 0, 0, 7, 7]


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("alloc_tensor", [np.zeros(8, "u1"), 4, (2,), FLOAT], "bytes 4 to 12 lie outside"),
        ("alloc_storage", [None, (2**62,), 0, FLOAT, "global"], "cannot allocate"),
        ("alloc_storage", [None, (1,), 1, FLOAT, "global"], "no device 1"),
        ("tuple_getitem", [(1, 2), -1], "no item -1"),
        ("read_if_cond", [np.ones(1)], "integer or bool tensor"),
        ("invoke_closure", [None, 3], "cannot be invoked"),
        ("match_shape", [(2, 3), None, 1, 0, 2, "x"], "x: expected 1 dimensions but got 2"),
        ("match_shape", [(2, 3), np.zeros(1, "i8"), 2, 1, 0, 3, 0, "x"], r"x shape\[1\]: expected 2 but got 3"),
        ("check_tensor_info", [np.ones(1), 1, FLOAT, "x"], "x: expected float32 but got float64"),
        ("check_tensor_info", [np.ones(1), 2, "x"], "expected 2 dimensions"),
        ("check_tensor_info", [3, -1, None], "expected a tensor"),
        ("check_shape_info", [(1,), 2, "x"], "shape of 2 items"),
        ("check_tuple_info", [1, 2, "x"], "expected a tuple"),
        ("check_func_info", [1, "x"], "expected a function"),
    ],
)
def test_builtins_refuse(builtin, name, args, message):
    with pytest.raises(ExecutionError, match=message):
        builtin(name, *args)
