import random
from dataclasses import astuple

import numpy as np
import pytest

import exir_schema as et
from vm_builder import (
    ExecBuilder,
    ExecutionError,
    FormatError,
    LoweringError,
    OptionalTensors,
    SharedStates,
    TensorType,
    UsageError,
    VirtualMachine,
    from_program,
    planned_tensors,
    to_program,
)

T, FLAG = TensorType((4,), "float32"), TensorType((), "bool")
X = np.arange(4, dtype="f4")
BACKENDS = {"Scale": lambda delegate: lambda x, out: np.multiply(x, delegate.data[0], out=out)}


@pytest.fixture
def counter():
    """Adds its input, tripled or negated, to a state, and returns the state before and after."""
    b = ExecBuilder()
    triple = b.declare_delegate("Scale", b"\x03", {"mode": b"fast"})
    with b.method("forward", [T, FLAG], input_spec="in", output_spec="out") as (x, flag):
        total = b.emit_state("total", np.full(4, 10, "f4"))
        (step,) = b.emit_cond(
            flag, lambda: b.emit_delegate(triple, [x], [T]), lambda: b.emit_kernel("np::neg.out", [x], [T])
        )
        before = b.emit_clone(total)
        b.emit_copy(total, b.emit_kernel("np::add.out", [total, step], [T])[0])
        b.emit_return([b.emit_view(before, (2, 2)), total])
    with b.method("limits"):
        b.emit_return([128, 0.5, "name", None])
    return b.get()


def saved_and_loaded(executable):
    return from_program(et.read_program(et.serialize_program(to_program(executable))))


@pytest.fixture(params=[lambda executable: executable, saved_and_loaded], ids=["direct", "planned"])
def either_way(request, machine):
    return lambda executable: machine(request.param(executable), backends=BACKENDS)


def test_state_carries_over_until_a_reset(counter, either_way):
    vm = either_way(counter)
    first, second = vm["forward"](X, True), vm["forward"](X, False)
    np.testing.assert_equal(first, (np.full((2, 2), 10), 10 + 3 * X))
    np.testing.assert_equal(second, (first[1].reshape(2, 2), 10 + 2 * X))
    vm.reset()
    np.testing.assert_equal(vm["forward"](X, True), first)
    assert vm["limits"]() == (128, 0.5, "name", None)


def test_inputs_are_checked(counter, either_way):
    for wrong in (X[:3], X.astype("f8"), X.reshape(2, 2)):
        with pytest.raises(UsageError, match=r"must be float32\[4\]"):
            either_way(counter)["forward"](wrong, True)


def test_a_loop_swaps_its_carried_tensors(b, either_way):
    count = TensorType((), "int32")
    with b.method("forward", [T, T, count]) as (x, y, rounds):
        one = np.ones((), "i4")
        results = b.emit_while(
            lambda c: b.emit_kernel("np::less.out", [c[2], rounds], [FLAG])[0],
            lambda c: [c[1], b.emit_view(c[0], (4,)), *b.emit_kernel("np::add.out", [c[2], one], [count])],
            [x, y, np.zeros((), "i4")],
        )
        b.emit_return(results[:2])
    run = either_way(b.get())["forward"]
    np.testing.assert_equal([run(X, -X, np.int32(n)) for n in (0, 3, 4)], [(X, -X), (-X, X), (X, -X)])


def test_delegates_load_once_and_keep_their_order(b, machine):
    first, second = b.declare_delegate("Scale", b"\x02", {"mode": b"fast"}), b.declare_delegate("Scale", b"\x05")
    with b.method("forward", [T]) as xs:
        for delegate in (second, first, second):
            xs = b.emit_delegate(delegate, xs, [T])
        b.emit_return(xs)
    loaded = []
    executable = saved_and_loaded(b.get())
    vm = machine(executable, backends={"Scale": lambda each: loaded.append(each) or BACKENDS["Scale"](each)})
    np.testing.assert_equal([vm["forward"](X), vm["forward"](X)], [(50 * X,)] * 2)
    assert [(each.index, each.compile_specs) for each in loaded] == [(1, {}), (0, {"mode": b"fast"})]
    with pytest.raises(ExecutionError, match="no back end is given for 'Scale'"):
        machine(executable)["forward"](X)


def test_arguments_become_the_schemas_values(b):
    with b.method("forward", [T], input_spec="in", output_spec="out") as (x,):
        args = [1, 1.0, True, None, "s", np.int8, [], [2], [0.5, 2], [True], [x], [None, x], OptionalTensors([x])]
        b.emit_return(b.emit_kernel("my::op.out", args, [T, T]))
    plan = to_program(b.get()).method()
    (call,) = plan.calls()
    values = [plan.values[index].val for index in call.args]
    assert values[:7] == [et.Int(1), et.Double(1), et.Bool(True), et.Null(), et.String("s"), et.Int(1), et.IntList([])]
    assert plan.values[values[7].items[0]].val == et.Int(2)
    assert values[8:11] == [et.DoubleList([0.5, 2]), et.BoolList([True]), et.TensorList([0])]
    assert values[11:13] == [et.OptionalTensorList([-1, 0]), et.OptionalTensorList([0])]
    assert values[15:] == [et.TensorList(call.args[13:15])]
    assert (plan.operators, astuple(plan.container_meta_type)) == ([et.Operator("my::op", "out")], ("in", "out"))


def moved_twice(b, first, second):
    b.emit_move(b.r(9), first)
    b.emit_move(b.r(9), second)


INEXPRESSIBLE = {
    "one method cannot call another": lambda b, x: b.emit_call("forward", [x]),
    "'vm.builtin.make_closure' cannot": lambda b, x: b.emit_value("vm.builtin.make_closure", [b.f("forward")]),
    "result of 'aten::add.Tensor' cannot": lambda b, x: b.emit_value("aten::add.Tensor", [x, x]),
    "functions and the machine": lambda b, x: b.emit_call("my::op.out", [b.vm_state(), x]),
    "parameter %0 has no type": lambda b, x: b.emit_call("my::op.out", [b.r(0), x]),
    "writing to parameter": lambda b, x: b.emit_move(b.r(0), x),
    r"float32\[4\] in one place and int": lambda b, x: moved_twice(b, x, 1),
    "shape that is chosen": lambda b, x: moved_twice(b, (1,), (2,)),
    "written twice": lambda b, x: moved_twice(b, *[b.emit_value("vm.builtin.make_tuple", [x])] * 2),
    "nested tuple": lambda b, x: b.emit_return([b.emit_value("vm.builtin.make_tuple", [x])]),
    "a list of string": lambda b, x: b.emit_kernel("my::op.out", [["a"]], [x]),
    r"branch on float32\[4\]": lambda b, x: b.emit_cond(x, list, list),
    "branch on int": lambda b, x: (b.emit_if(b.emit_value("vm.builtin.copy", [1]), 2), b.emit_free(b.r(9))),
    "returning 1 values here and 0": lambda b, x: b.emit_cond(np.array(True), lambda: b.emit_return([]) or [], list),
    "'s' is declared 2 times": lambda b, x: (b.emit_state("s", X), b.emit_state("s", X)),
    "extents go from 0": lambda b, x: b.emit_alloc(TensorType((2**31,), "int8")),
    "needs a constant type": lambda b, x: b.emit_value("vm.typed.alloc", [x, T.dtype]),
}


@pytest.mark.parametrize("message", INEXPRESSIBLE)
def test_what_the_schema_cannot_express_is_refused_by_name(b, message):
    with b.method("forward", [T]) as (x,):
        INEXPRESSIBLE[message](b, x)
        b.emit_return([x])
    with pytest.raises(LoweringError, match=message):
        to_program(b.get())


def test_an_untyped_function_is_refused_unless_it_is_left_out(b):
    with b.function("helper", 1):
        b.emit_ret(b.r(0))
    with b.method("forward", [T]) as inputs:
        b.emit_return(inputs)
    with pytest.raises(LoweringError, match="'helper' does not begin by giving each input a type"):
        to_program(b.get())
    assert [plan.name for plan in to_program(b.get(), ["forward"]).execution_plan] == ["forward"]


def test_mismatched_types_are_refused_as_they_are_emitted(b):
    with b.method("forward", [T, FLAG]) as (x, flag):
        for mistake in (
            lambda: b.emit_view(x, (3,)),
            lambda: b.emit_copy(x, flag),
            lambda: b.emit_cond(flag, lambda: [x], lambda: [flag]),
            lambda: b.emit_while(lambda carried: flag, lambda carried: [], [x]),
        ):
            with pytest.raises(UsageError, match=r"float32\[4\]"):
                mistake()


def test_a_bad_plan_shows_as_a_wrong_number(b, machine):
    with b.method("forward", [T]) as (x,):
        (negated,) = b.emit_kernel("np::neg.out", [x], [T])
        b.emit_return(b.emit_kernel("np::add.out", [x, negated], [T]))
    program = to_program(b.get())
    np.testing.assert_equal(machine(from_program(program))["forward"](X), (0 * X,))
    x, negated, _ = program.tensors()
    negated.allocation_info = x.allocation_info
    np.testing.assert_equal(machine(from_program(program))["forward"](X), (-2 * X,))


@pytest.mark.parametrize("delegated", [False, True])
def test_a_result_of_another_shape_needs_a_dynamic_tensor(b, machine, delegated):
    with b.method("forward", [T]) as inputs:
        call = (b.emit_delegate, b.declare_delegate("Neg", b"")) if delegated else (b.emit_kernel, "my::neg.out")
        b.emit_return(call[0](call[1], inputs, [T]))
    program = to_program(b.get())
    x, out = program.tensors()
    options = {"registry": {"my::neg.out": lambda x, out: -x}, "backends": {"Neg": lambda _: lambda x, out: -x}}
    x.shape_dynamism = et.TensorShapeDynamism.DYNAMIC_BOUND
    with pytest.raises(ExecutionError, match=r"shape \[3\] does not fit the static float32\[4\]"):
        machine(from_program(program), **options)["forward"](X[:3])
    out.shape_dynamism = x.shape_dynamism
    run = machine(from_program(program), **options)["forward"]
    np.testing.assert_equal([run(X[:3]), run(X)], [(-X[:3],), (-X,)])


def test_planned_tensors(counter):
    tensors = planned_tensors(to_program(counter))
    assert [(each.kind, each.size, each.first, each.last) for each in tensors] == [
        *(("state", 16, 0, 8), ("input", 16, 0, 4), ("input", 1, 0, 0)),
        *(("temporary", 16, 1, 7), ("temporary", 16, 4, 7), ("output", 16, 6, 8), ("temporary", 16, 7, 8)),
    ]
    assert planned_tensors(to_program(counter), "limits") == []


def test_planned_tensors_stay_live_through_a_loop(b):
    with b.method("forward", [T, FLAG]) as (x, flag):
        b.emit_return(b.emit_while(lambda c: flag, lambda c: b.emit_kernel("np::add.out", [*c, x], [T]), [x]))
    spans = [(each.first, each.last) for each in planned_tensors(to_program(b.get()))]
    assert spans == [(0, 4), (0, 4), (0, 4), (2, 3)]


def test_a_damaged_program_loads_or_is_a_format_error(counter):
    original, rng, refused = et.serialize_program(to_program(counter)), random.Random(0), 0
    for _ in range(1200):
        data = bytearray(original)
        data[rng.randrange(0, len(data) - 400, 2)] = rng.choice([0, 1, 2, 3, 5, 9, 255])
        try:
            program = et.read_program(bytes(data))
        except et.ExirError:
            continue
        try:
            from_program(program)
            planned_tensors(program)
        except FormatError:
            refused += 1
    assert refused > 30


def test_external_weights_must_be_embedded_first(b):
    with b.method("forward"):
        b.emit_return([X])
    program = to_program(b.get())
    et.extract_external_data(program)
    with pytest.raises(FormatError, match="embed_external_data"):
        from_program(program)


@pytest.mark.parametrize("arena", [1, 2])
def test_methods_share_a_state_that_the_first_call_initializes(arena):
    b = ExecBuilder()
    for name, order in ("set", ("mark", "kept")), ("get", ("kept", "mark")):
        with b.method(name, [TensorType([4], "float32")]) as (x,):
            states = {
                key: b.emit_state(key, np.zeros(1, "i4") if key == "mark" else np.zeros(4, "f4")) for key in order
            }

            def initialize(states=states):
                b.emit_assign(states["kept"], np.full(4, 7, "f4"))
                b.emit_assign(states["mark"], np.int32([99]))

            b.emit_unless_equal(states["mark"], 99, initialize)
            if name == "set":
                b.emit_copy(states["kept"], x)
            b.emit_return([b.emit_clone(states["kept"])])
    program = to_program(b.get(), shared=SharedStates(arena))
    assert [len(plan.non_const_buffer_sizes) for plan in program.execution_plan] == [1 + arena] * 2
    assert [each.kind for each in planned_tensors(program, "get")].count("state") == 2
    for share_arenas, last in (True, 1), (False, 7):
        vm = VirtualMachine(from_program(program, share_arenas=share_arenas))
        assert [vm[name](np.ones(4, "f4"))[0][3] for name in ("get", "set", "get")] == [7, 1, last]
    with pytest.raises(LoweringError, match="pass `shared`"):
        to_program(b.get())


def test_kept_outputs_share_no_byte_with_any_methods_inputs(b):
    for name, count in ("many", 3), ("none", 0), ("one", 1):
        with b.method(name, [T] * count) as inputs:
            value = inputs[0] if inputs else b.emit_state("total", X)
            for _ in range(2):
                (value,) = b.emit_kernel("np::neg.out", [value], [T])
            b.emit_return([b.emit_view(value, (2, 2))])
    for keep_outputs in False, True:
        program = to_program(b.get(), shared=SharedStates(arena=1), keep_outputs=keep_outputs)
        tensors = [each for plan in program.execution_plan for each in planned_tensors(program, plan.name)]
        inputs, outputs = ({each.offset for each in tensors if each.kind == kind} for kind in ("input", "output"))
        assert inputs.isdisjoint(outputs) == keep_outputs


def test_an_input_cannot_be_kept_as_an_output(b):
    with b.method("forward", [T]) as (x,):
        b.emit_return([b.emit_view(x, (2, 2))])
    with pytest.raises(LoweringError, match="return a clone"):
        to_program(b.get(), keep_outputs=True)


def test_a_failure_keeps_its_reason_through_a_file(b, machine):
    with b.method("forward", [TensorType((1,), "int32")]) as (x,):
        b.emit_unless_equal(x, 7, lambda: b.emit_fail("it is not seven"))
        b.emit_return([1])
    program = et.read_program(et.serialize_program(to_program(b.get())))
    for vm in machine(b.get()), machine(from_program(program)):
        assert vm["forward"](np.int32([7])) == (1,)
        with pytest.raises(ExecutionError, match="it is not seven"):
            vm["forward"](np.int32([8]))
