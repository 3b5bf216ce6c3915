"""vm-builder against TVM's builder, file format and machine."""

import random

import numpy as np
import pytest

from vm_builder import ExecBuilder, Executable, Label, VirtualMachine

KERNELS = {
    "test.mix": lambda a, b: (3 * a + b) % 1009,
    "test.odd": lambda a: a % 2 == 1,
    "test.down": lambda a: a - 1,
    "test.weigh": lambda text, shape, ratio, a: len(text) + sum(shape) + int(ratio * a) % 7,
}


@pytest.fixture(scope="module")
def tvm():
    import tvm.relax
    import tvm_ffi

    for name, kernel in KERNELS.items():
        tvm_ffi.register_global_func(name, kernel, override=True)
    return tvm


def on_tvm(tvm, executable):
    module = tvm.get_global_func("ffi.Module.load_from_bytes.relax.VMExecutable")(executable.to_bytes())
    return tvm.relax.VirtualMachine(module, tvm.cpu())


def emit_statements(b, rng, callees, depth):
    """Updates registers 0 to 3."""
    for _ in range(rng.randint(1, 4)):
        target, left, right = (b.r(rng.randrange(4)) for _ in range(3))
        kind = rng.choice(["mix", "weigh", "tuple", *["call", "closure"] * bool(callees), *["if", "loop"] * depth])
        if kind == "mix":
            b.emit_call("test.mix", [left, rng.choice([right, -17, 2**55, True])], target)
        elif kind == "weigh":
            b.emit_call("test.weigh", ["x" * rng.randrange(20), (rng.randrange(9), 2), rng.random(), left], target)
        elif kind == "tuple":
            items = b.emit_value("vm.builtin.make_tuple", [left, None, right])
            b.emit_call("vm.builtin.tuple_getitem", [items, rng.choice([0, 2])], target)
        elif kind == "call":
            b.emit_call(rng.choice(callees), [left, right], target)
        elif kind == "closure":
            closure = b.emit_value("vm.builtin.make_closure", [b.f(rng.choice(callees)), left])
            b.emit_call("vm.builtin.invoke_closure", [b.vm_state(), closure, right], target)
        else:
            top, other, end = Label(), Label(), Label()
            test = b.emit_value("test.odd", [left]) if kind == "if" else b.emit_value("vm.builtin.copy", [2])
            b.place(top)
            b.emit_if(test, other)
            emit_statements(b, rng, callees, depth - 1)
            b.emit_call("test.down", [test], test)
            b.emit_goto(end if kind == "if" else top)
            b.place(other)
            emit_statements(b, rng, callees, 0)
            b.place(end)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_give_the_same_results(tvm, seed):
    b, rng, callees = ExecBuilder(), random.Random(seed), []
    for name, depth in (("leaf", 1), ("middle", 1), ("main", 2)):
        with b.function(name, 2):
            for register in (2, 3):
                b.emit_move(b.r(register), rng.randrange(100))
            emit_statements(b, rng, callees, depth)
            for register in (1, 2, 3):
                b.emit_call("test.mix", [b.r(0), b.r(register)], b.r(0))
            b.emit_ret(b.r(0))
        callees.append(name)
    ours, theirs = VirtualMachine(b.get(), registry=KERNELS), on_tvm(tvm, b.get())
    for args in ((0, 1), (5, 8), (777, 42)):
        assert ours["main"](*args) == theirs["main"](*args)


def test_the_same_calls_make_the_same_bytes(tvm, tmp_path):
    def build(b, tensor, dtype):
        b.declare_function("test.odd")
        with b.function("main", 2, ["x", "y"]):
            arrays = [np.arange(6).reshape(2, 3).astype(name) for name in ("float32", "int8", "bool", "uint64")]
            constants = [*map(tensor, arrays), *map(dtype, ("float16", "bool", "bfloat16", "float8_e5m2")), (4, 5)]
            constants += map(b.convert_constant, ["a string of some length", "short", 0.25, 2**60])
            b.emit_call("test.mix", [*constants, b.imm(-3), b.f("test.odd"), b.vm_state()], b.r(9))
            b.emit_if(b.r(0), 3)
            b.emit_call("test.mix", [b.r(9), b.r(1)])
            b.emit_goto(-2)
            b.emit_ret(b.r(9))
        return b.get()

    path = tmp_path / "theirs.bin"
    build(tvm.relax.ExecBuilder(), tvm.runtime.tensor, tvm.DataType).mod.write_to_file(str(path), "")
    assert Executable.load(path).to_bytes() == path.read_bytes()
    assert Executable.load(path).as_text() == build(ExecBuilder(), np.asarray, np.dtype).as_text()


def test_shape_and_storage_builtins_agree(tvm):
    b, dtype = ExecBuilder(), np.dtype("int32")

    def call(name, *args):
        return b.emit_value(f"vm.builtin.{name}", args)

    with b.function("main", 1):
        heap = call("alloc_shape_heap", b.vm_state(), 2)
        call("check_tensor_info", b.r(0), 3, dtype, "x")
        call("match_shape", b.r(0), heap, 3, 1, 1, 0, 3, 3, 1, "x")
        shape = call("make_shape", heap, 3, 1, 1, 1, 1, 0, 3)
        storage = call("alloc_storage", b.vm_state(), (256,), 0, np.dtype("uint8"), "global")
        fresh = call("shape_of", call("alloc_tensor", storage, 64, shape, dtype))
        b.emit_ret(
            call("make_tuple", call("reshape", b.r(0), shape), fresh, call("read_if_cond", b.r(0)), call("null_value"))
        )
    x = np.arange(12, dtype=dtype).reshape(2, 3, 2)
    reshaped, shape, *rest = on_tvm(tvm, b.get())["main"](tvm.runtime.tensor(x))
    np.testing.assert_equal(VirtualMachine(b.get())["main"](x), (reshaped.numpy(), tuple(shape), *rest))
