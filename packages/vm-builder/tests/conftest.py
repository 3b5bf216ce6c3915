import operator

import ml_dtypes
import numpy as np
import pytest

from vm_builder import ExecBuilder, VirtualMachine


@pytest.fixture
def b():
    return ExecBuilder()


@pytest.fixture
def machine():
    """Makes a machine that knows arithmetic on numbers, and a few out variants on arrays."""
    registry = {name: getattr(operator, name) for name in ("add", "sub", "mul", "gt")}
    registry |= {"np::add.out": np.add, "np::neg.out": np.negative, "np::less.out": np.less}
    return lambda executable, **options: VirtualMachine(executable, **{"registry": registry, **options})


@pytest.fixture
def constants():
    """One of every kind, no two equal."""
    return [
        *(True, False, 2**55, -(2**63), 1.0, 0.0, -0.0, float("inf"), float("nan"), "", "größe \"'\n\\", (), (1,)),
        *(np.dtype("int8"), np.dtype("bool"), np.dtype(ml_dtypes.bfloat16), np.dtype("V")),
        *(np.zeros((), "f4"), np.zeros(1, "f4"), np.zeros(1, "i4"), np.zeros((0, 3), "u1"), np.eye(2, dtype=bool)),
        *(np.arange(6.0).reshape(2, 3).T, np.array([1.5], ml_dtypes.float8_e5m2), np.array([1j], "c8")),
    ]


@pytest.fixture
def sampler(constants):
    """An executable with every instruction and operand. `main(n)` returns the constants if n, else None."""
    b = ExecBuilder()
    b.declare_function("add")
    with b.function("main", 1, ["n"]):
        b.emit_if(b.r(0), 3)
        b.emit_call("constants", [b.f("add"), b.vm_state(), -3], b.r(7))
        b.emit_goto(2)
        b.emit_call("vm.builtin.copy", [None], b.r(7))
        b.emit_ret(b.r(7))
    with b.function("constants", 3):
        b.emit_ret(b.emit_value("vm.builtin.make_tuple", constants))
    return b.get()
