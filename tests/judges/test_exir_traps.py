"""Each mistake here breaks ExecuTorch's runtime, and the verifier must name it first.

ExecuTorch's own `flatc` and schema make the files that our writer cannot.
"""

import json
import random
import struct
import subprocess
from importlib.metadata import distribution

import numpy as np
import pytest

import exir_schema as ex
from tosac_tests.stock_runtime import StockRuntimeError

EXECUTORCH = distribution("executorch").locate_file("executorch")
X = np.array([[-1, 2], [3, -4]], np.float32)
WEIGHT = np.array([[10, 20], [30, -40]], np.float32)
SUM = X + WEIGHT
EXPECTED = np.where(SUM < 0, SUM / 2, SUM).sum(1)


@pytest.fixture
def program():
    def planned(offset, *sizes):
        return ex.Tensor.contiguous(ex.ScalarType.FLOAT, sizes, ex.AllocationDetails.at(1, offset))

    weight = ex.Tensor.contiguous(ex.ScalarType.FLOAT, [2, 2])
    values = [
        *(planned(0, 2, 2), weight, planned(16, 2, 2), planned(32, 2, 2), planned(48, 2)),
        *(ex.Int(1), ex.Double(0.5), ex.IntList([5]), ex.Bool(False), ex.Null(), ex.TensorList([0, 1])),
    ]
    calls = [[0, 1, 5, 2, 2], [2, 6, 3, 3], [3, 7, 8, 9, 4, 4]]
    plan = ex.ExecutionPlan(
        "forward",
        values=[ex.EValue(value) for value in values],
        inputs=[0],
        outputs=[4],
        chains=[ex.Chain(instructions=[ex.Instruction(ex.KernelCall(*call)) for call in enumerate(calls)])],
        operators=[
            ex.Operator("aten::add", "out"),
            ex.Operator("aten::leaky_relu", "out"),
            ex.Operator("aten::sum", "IntList_out"),
        ],
        non_const_buffer_sizes=[0, 64],
    )
    program = ex.Program(execution_plan=[plan])
    program.set_tensor_data(weight, WEIGHT.data)
    return program


@pytest.fixture
def works(stock_runtime):
    def run(data):
        try:
            return np.array_equal(stock_runtime.run(data, [[X]])[0][0], EXPECTED)
        except StockRuntimeError:
            return False

    return run


@pytest.fixture
def rebuilt(program, tmp_path):
    """The program's file after `flatc` has decoded it, `edit` has changed the JSON, and `flatc` has encoded it."""

    def flatc(*arguments):
        command = [EXECUTORCH / "data/bin/flatc", *arguments[:-1], EXECUTORCH / "schema/program.fbs", *arguments[-1]]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    def rebuild(edit, header=True):
        ex.write_program(program, tmp_path / "model.pte")
        flatc("--json", "--strict-json", ["--", "model.pte"])
        document = json.loads((tmp_path / "model.json").read_text())
        edit(document)
        (tmp_path / "model.json").write_text(json.dumps(document))
        flatc("--binary", ["model.json"])
        data = (tmp_path / "model.pte").read_bytes()
        if header:
            root = struct.pack("<I", int.from_bytes(data[:4], "little") + 32)
            data = root + data[4:8] + struct.pack("<4sIQQQ", b"eh00", 32, len(data) + 32, 4096, 32) + data[8:]
        return data.ljust(4096, b"\0") + WEIGHT.tobytes() * 2

    return rebuild


def rules(data):
    return {finding.rule for finding in ex.verify_file(data)}


def test_the_program_works_without_a_mistake(program, rebuilt, works):
    for data in (ex.serialize_program(program), rebuilt(lambda document: None)):
        assert works(data)
        assert rules(data) == set()


@pytest.mark.parametrize(
    ("part", "field", "wrong", "rule"),
    [
        (lambda plan: plan.values[7].val, "items", [1], "list-item"),
        (lambda plan: plan.values[9], "val", ex.TensorList([10]), "list-item"),
        (lambda plan: plan.values[8], "val", ex.Int(0), "argument-type"),
        (lambda plan: plan.operators[0], "overload", "Tensor", "functional-operator"),
        (lambda plan: plan.values[2].val, "storage_offset", 1, "storage-offset"),
        (lambda plan: plan.values[2].val, "dim_order", [], "dim-order"),
        (lambda plan: plan.values[2].val, "allocation_info", None, "no-memory"),
        (lambda plan: plan.values[2].val, "allocation_info", ex.AllocationDetails(0), "arena"),
        (lambda plan: plan.values[2].val, "shape_dynamism", ex.TensorShapeDynamism.DYNAMIC_UNBOUND, "unbounded-shape"),
        (lambda plan: plan.chains[0].instructions[0].instr_args, "args", [0, 1, 5, 2], "argument-count"),
        (lambda plan: plan, "non_const_buffer_sizes", [0, 48], "arena"),
        (lambda plan: plan, "chains", [], "no-chain"),
    ],
)
def test_a_mistake_in_a_program(program, works, part, field, wrong, rule):
    setattr(part(program.method()), field, wrong)
    data = ex.serialize_program(program, verify=False)
    assert rule in rules(data)
    assert not works(data)


def method(document):
    return document["execution_plan"][0]


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        (lambda document: document.update(version=1), "version"),
        (lambda document: document.pop("constant_segment"), "constant-buffer"),
        (lambda document: document["constant_segment"].update(offsets=[]), "constant-buffer"),
        (lambda document: document["segments"][0].update(size=8), "data"),
        (lambda document: document["segments"][0].update(offset=32), "format"),
        (lambda document: method(document).pop("non_const_buffer_sizes"), "omitted-field"),
        (lambda document: method(document).pop("delegates"), "omitted-field"),
        (lambda document: method(document).pop("chains"), "omitted-field"),
        (lambda document: method(document)["values"][0]["val"].pop("dim_order"), "omitted-field"),
        (lambda document: method(document)["values"][9].clear(), "format"),
    ],
)
def test_a_mistake_in_a_file(rebuilt, works, edit, rule):
    data = rebuilt(edit)
    assert rule in rules(data)
    assert not works(data)


def test_segments_without_a_header(rebuilt, works):
    data = rebuilt(lambda document: None, header=False)
    assert not works(data)
    assert "no extended header" in str(*ex.verify_file(data))


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        (lambda document: document["segments"][0].update(offset=4), "alignment"),
        (lambda document: document.update(segments=[{"size": 32}], constant_segment={"offsets": [0, 4]}), "alignment"),
        (lambda document: document["segments"].append({"size": 16}), "segment"),
    ],
)
def test_a_mistake_that_an_x86_host_lets_pass(rebuilt, edit, rule):
    assert rules(rebuilt(edit)) == {rule}


def test_an_old_file_with_inline_constants_runs_once_rewritten(rebuilt, works):
    def inline(document):
        del document["segments"], document["constant_segment"]
        document["constant_buffer"] = [{"storage": []}, {"storage": list(WEIGHT.tobytes())}]

    old = rebuilt(inline, header=False)
    assert rules(old) == {"constant-buffer"}
    assert not works(old)
    assert works(ex.serialize_program(ex.read_program(old)))


def test_an_int_where_a_double_is_expected(program, stock_runtime):
    plan = program.method()
    plan.operators[1] = ex.Operator("aten::logit", "out")
    assert np.array_equal(stock_runtime.run(ex.serialize_program(program), [[X]])[0][0], [0, 0])
    plan.values[6].val = ex.Int(0)
    data = ex.serialize_program(program, verify=False)
    assert rules(data) == {"argument-type"}
    with pytest.raises(StockRuntimeError):
        stock_runtime.run(data, [[X]])


@pytest.mark.filterwarnings("ignore:the file has fields of a newer schema")
def test_a_damaged_file_that_the_verifier_accepts_does_not_kill_the_runtime(program, stock_runtime):
    rng, data, tried = random.Random(0), ex.serialize_program(program), 0
    for _ in range(600):
        mutant = bytearray(data)
        mutant[rng.randrange(len(data))] = rng.randrange(12)
        if (
            mutant == data
            or rules(mutant)
            or sum(ex.read_program(mutant).execution_plan[0].non_const_buffer_sizes) > 99
        ):
            continue
        tried += 1
        try:
            stock_runtime.run(bytes(mutant), [[X]])
        except StockRuntimeError as error:
            assert "died" not in str(error), ex.disassemble(ex.read_program(mutant).execution_plan[0])
    assert tried > 50


@pytest.mark.parametrize("data", [None, b""])
def test_a_program_with_no_bytes_in_its_segments(program, stock_runtime, data):
    plan = program.method()
    plan.chains[0].instructions[0].instr_args.args[1] = 0
    plan.values[1].val = ex.Tensor.contiguous(ex.ScalarType.FLOAT, [0])
    if data is not None:
        program.set_tensor_data(plan.values[1].val, data)
    assert np.array_equal(stock_runtime.run(ex.serialize_program(program), [[X]])[0][0], [3, 2])
