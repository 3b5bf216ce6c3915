import random

import numpy as np
import pytest

from vm_builder import ExecBuilder, InternalError, Label, SpecialReg, UsageError, VMFuncKind, VMFuncScope


def test_operands_are_tvms_words(b):
    b.declare_function("first")
    b.declare_function("second")
    assert [b.r(5), b.imm(-3), b.c(2), b.f("second")] == [5, (2 << 56) - 3, (2 << 56) + 2, (3 << 56) + 1]
    assert (b.void_arg(), b.vm_state()) == (SpecialReg.VOID_ARG, SpecialReg.VM_STATE) == (2**54, 2**54 + 1)
    assert [b.imm(value).value for value in (2**55 - 1, 1 - 2**55)] == [2**55 - 1, 1 - 2**55]


@pytest.mark.parametrize(
    "make", [lambda b: b.r(-1), lambda b: b.imm(2**55), lambda b: b.imm(-(2**55)), lambda b: b.f("g")]
)
def test_an_impossible_operand_is_refused(b, make):
    with pytest.raises(InternalError):
        make(b)


def test_a_bare_integer_is_a_number_and_never_a_register(b, machine):
    with b.function("main", 1):
        b.emit_call("add", [b.r(0), 5], b.r(1))
        for misuse in (lambda: b.emit_ret(1), lambda: b.emit_ret(b.imm(1)), lambda: b.emit_call("add", [], 1)):
            with pytest.raises(UsageError, match="must be a register"):
                misuse()
        b.emit_ret(b.r(1))
    assert machine(b.get())["main"](2) == 7


def test_constants_merge_by_type_and_content(b, constants):
    operands = [b.convert_constant(constant) for constant in constants]
    assert operands == [b.c(index) for index in range(len(constants))]
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in constants]
    assert list(map(b.convert_constant, copies)) == operands
    assert b.convert_constant(-float("nan")) == b.convert_constant(float("nan"))
    assert b.convert_constant(np.int8) == b.convert_constant(np.dtype("int8"))
    assert b.convert_constant(np.arange(3, dtype=">i4")) == b.convert_constant(np.arange(3, dtype="<i4"))
    assert b.convert_constant(np.int64(7)) == b.convert_constant(7) == b.imm(7)


@pytest.mark.parametrize("value", [2**63, (1.5,), (True,), object(), [1], np.array(["text"]), np.dtype("O")])
def test_what_no_pool_can_hold_is_refused(b, value):
    with pytest.raises(UsageError):
        b.convert_constant(value)


def test_an_executable_is_a_snapshot(b, machine):
    weights = np.ones(2)
    with b.function("main"):
        b.emit_ret(b.emit_value("vm.builtin.copy", [weights]))
    executable = b.get()
    weights[:] = 9
    with b.function("later"):
        b.emit_ret(b.emit_value("vm.builtin.copy", ["more"]))
    result = machine(executable)["main"]()
    assert result.tolist() == [1, 1] and not result.flags.writeable
    assert (executable.function_names, len(executable.constants)) == (["main"], 1)
    assert b.get().function_names == ["main", "later"]


def test_scopes_belong_to_one_builder_and_do_not_nest(b):
    with pytest.raises(ValueError, match="inside"):
        b.emit_goto(1)
    with b.function("main") as scope:
        assert VMFuncScope.stack == [scope]
        with pytest.raises(ValueError, match="same builder"):
            ExecBuilder().emit_call("add")
        with pytest.raises(ValueError, match="inside the definition of 'main'"):
            b.function("inner")
        with pytest.raises(ValueError, match="inside the definition of 'main'"):
            b.get()


def test_a_scope_calls_back_when_its_block_raises():
    exits = []
    with pytest.raises(KeyError), VMFuncScope(lambda: exits.append(len(VMFuncScope.stack))):
        raise KeyError
    assert exits == [0]


def test_declarations(b):
    b.declare_function("host")
    b.declare_function("host")
    b.declare_function("later", VMFuncKind.VM_FUNC)
    with b.function("main"):
        b.emit_ret(b.void_arg())
    for mistake, message in [
        (lambda: b.declare_function("host", VMFuncKind.VM_FUNC), "already declared"),
        (lambda: b.function("host"), "already declared"),
        (lambda: b.function("main"), "already defined"),
        (lambda: b.function("f", 2, ["x"]), "2 different parameter names"),
        (lambda: b.function("f", 2, ["x", "x"]), "2 different parameter names"),
        (lambda: b.function("f", -1), "-1 inputs"),
        (b.get, "'later' is declared but has no instructions"),
    ]:
        with pytest.raises(InternalError, match=message):
            mistake()


def test_a_function_may_be_called_before_it_is_defined_and_its_result_dropped(b, machine):
    with b.function("main", 1):
        b.emit_call("double", [b.r(0)])
        b.emit_ret(b.emit_value("double", [b.r(0)]))
    with b.function("double", 1):
        b.emit_ret(b.emit_value("add", [b.r(0), b.r(0)]))
    assert machine(b.get())["main"](4) == 8


def write(b, register):
    b.emit_call("vm.builtin.copy", [1], b.r(register))


INVALID = {
    "%1 is read, but some path": lambda b: (write(b, 100), b.emit_ret(b.r(1))),
    "instruction 2: %1 is read": lambda b: (b.emit_if(b.r(0), 2), write(b, 1), b.emit_ret(b.r(1))),
    "%3 is read but never written": lambda b: (b.emit_ret(b.r(0)), b.emit_ret(b.r(3))),
    "%0 is read after it was freed": lambda b: (b.emit_free(b.r(0)), b.emit_ret(b.r(0))),
    "instruction 0: %0 is read after": lambda b: (b.emit_call("f", [b.r(0)]), b.emit_free(b.r(0)), b.emit_goto(-2)),
    "no constant 0": lambda b: (b.emit_call("f", [b.c(0)]), b.emit_ret(b.r(0))),
    "no constant -1": lambda b: (b.emit_call("f", ["x", b.c(-1)]), b.emit_ret(b.r(0))),
    "goto 0": lambda b: b.emit_goto(0),
    "forward by 2 or more": lambda b: (b.emit_if(b.r(0), 1), b.emit_ret(b.r(0))),
    "jump to 2 leaves": lambda b: (b.emit_if(b.r(0), 2), b.emit_ret(b.r(0))),
    "jump to -1 leaves": lambda b: b.emit_goto(-1),
    "takes 1 arguments, not 0": lambda b: (b.emit_call("main"), b.emit_ret(b.r(0))),
    "ends without a ret": lambda b: write(b, 1),
    "has no instructions": lambda b: None,
    "%vm cannot be written": lambda b: (b.emit_call("f", [], b.vm_state()), b.emit_ret(b.r(0))),
    "%void cannot be a condition": lambda b: (b.emit_if(b.void_arg(), 2), write(b, 1), b.emit_ret(b.r(0))),
    "label is not placed": lambda b: b.emit_goto(Label()),
}


@pytest.mark.parametrize("message", INVALID)
def test_get_rejects(b, message):
    with b.function("main", 1):
        INVALID[message](b)
    with pytest.raises(InternalError, match=message):
        b.get()


def test_a_write_may_stand_below_its_read_and_registers_are_renumbered(b, machine):
    with b.function("main", 1):
        b.emit_goto(3)
        b.emit_call("add", [b.r(50), b.r(0)], b.r(90))
        b.emit_ret(b.r(90))
        write(b, 50)
        b.emit_goto(-3)
    assert machine(b.get())["main"](2) == 3
    assert "call add in: %2, %0 dst: %1" in b.get().as_text()


def reads_unwritten(steps):
    """Walks every state of (instruction, written registers)."""
    pending, seen = [(0, frozenset([0]))], set()
    while pending:
        pc, written = state = pending.pop()
        if state not in seen:
            seen.add(state)
            kind, read, other = steps[pc]
            if kind != "goto" and read not in written:
                return True
            follow = {"call": [pc + 1], "if": [pc + 1, other], "goto": [other], "ret": []}[kind]
            pending += [(to, written | {other} if kind == "call" else written) for to in follow]
    return False


def test_flow_analysis_agrees_with_walking_every_path():
    verdicts = []
    for seed in range(1500):
        rng, steps, b = random.Random(seed), [], ExecBuilder()
        with b.function("main", 1):
            for pc in range(9):
                kind, read = rng.choice(["call", "call", "call", "if", "goto"]), rng.choice([0, 0, 0, 1, 2])
                if kind == "call":
                    b.emit_call("f", [b.r(read)], b.r(other := rng.randint(1, 2)))
                elif kind == "if":
                    b.emit_if(b.r(read), (other := rng.randint(pc + 2, 10)) - pc)
                else:
                    b.emit_goto((other := rng.choice([to for to in range(11) if to != pc])) - pc)
                steps.append((kind, read, other))
            for register in (1, 2):
                b.emit_call("f", [b.r(0)], b.r(register))
            b.emit_ret(b.r(1))
        verdicts.append(reads_unwritten([*steps, ("call", 0, 1), ("call", 0, 2), ("ret", 1, 0)]))
        if verdicts[-1]:
            with pytest.raises(InternalError, match="some path"):
                b.get()
        else:
            b.get()
    assert 300 < sum(verdicts) < 1200
