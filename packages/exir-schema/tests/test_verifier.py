import pytest

import exir_schema as ex


def value(index):
    return lambda program: program.method().values[index].val


def call(index):
    return lambda program: program.method().chains[0].instructions[index].instr_args


def whole(program):
    return program


forward = ex.Program.method
X, WEIGHT, STATE, RESULT = map(value, range(4))
ADD, JUMP, DELEGATE, MOVE, FREE = map(call, range(5))


@pytest.mark.parametrize(
    ("part", "field", "wrong", "rule"),
    [
        (whole, "constant_segment", ex.SubsegmentOffsets(1, [0, 0]), "constant-buffer"),
        (whole, "named_data", [ex.NamedData("a", 0), ex.NamedData("a", 0)], "duplicate-name"),
        (whole, "named_data", [ex.NamedData("a", 3)], "index"),
        (lambda program: program.method("answer"), "name", "forward", "duplicate-name"),
        (forward, "inputs", [15], "index"),
        (forward, "outputs", [-1], "index"),
        (forward, "non_const_buffer_sizes", [0, 2**32 + 47], "arena"),
        (forward, "non_const_buffer_sizes", [0, 2**33, -1], "arena-sizes"),
        (forward, "non_const_buffer_device", [ex.NonConstBufferDevice(2)], "index"),
        (lambda program: program.method().chains[0], "outputs", [15], "index"),
        (lambda program: program.method().delegates[0].processed, "index", 3, "data"),
        (lambda program: program.method().delegates[0].processed, "location", ex.DataLocation.INLINE, "data"),
        (lambda program: program.method().values[8], "val", None, "unset-union"),
        (X, "allocation_info", ex.AllocationDetails(0), "arena"),
        (X, "allocation_info", ex.AllocationDetails(2), "arena"),
        (X, "allocation_info", ex.AllocationDetails(1, 2), "alignment"),
        (X, "sizes", [-4], "sizes"),
        (X, "sizes", [1] * 17, "sizes"),
        (X, "dim_order", [1], "dim-order"),
        (X, "shape_dynamism", ex.TensorShapeDynamism.DYNAMIC_UNBOUND, "unbounded-shape"),
        (WEIGHT, "sizes", [5], "data"),
        (WEIGHT, "data_buffer_idx", 2, "data"),
        (WEIGHT, "extra_tensor_info", ex.ExtraTensorInfo(location=ex.TensorDataLocation.EXTERNAL), "external-key"),
        (STATE, "extra_tensor_info", ex.ExtraTensorInfo(1), "data"),
        (RESULT, "allocation_info", None, "no-memory"),
        (value(10), "items", [15], "list-item"),
        (value(13), "items", [5], "list-item"),
        (value(14), "items", [-2], "list-item"),
        (ADD, "op_index", 1, "index"),
        (ADD, "args", [0, 1, 5, 3, 15], "index"),
        (ADD, "args", [0, 1, 5, 3], "argument-count"),
        (ADD, "args", [0, 1, 9, 3, 3], "argument-type"),
        (ADD, "args", [0, 3, 5, 1, 1], "writes-constant"),
        (JUMP, "destination_instruction", 6, "jump"),
        (JUMP, "destination_instruction", -1, "jump"),
        (JUMP, "cond_value_index", 0, "jump"),
        (JUMP, "cond_value_index", 15, "index"),
        (DELEGATE, "delegate_index", 1, "index"),
        (DELEGATE, "args", [15], "index"),
        (DELEGATE, "scratch", [ex.DelegateScratch(ex.AllocationDetails(1), 2**33)], "arena"),
        (MOVE, "move_from", 15, "index"),
        (MOVE, "move_to", -1, "index"),
        (FREE, "value_index", 5, "free"),
    ],
)
def test_one_mistake_breaks_one_rule(program, part, field, wrong, rule):
    setattr(part(program), field, wrong)
    assert {finding.rule for finding in ex.verify_program(program)} == {rule}


def test_a_jump_may_go_to_the_end(program):
    JUMP(program).destination_instruction = 5
    assert ex.verify_program(program) == []


def test_a_finding_says_where_and_why(program):
    ADD(program).args[2] = 8
    assert [str(finding) for finding in ex.verify_program(program)] == [
        "forward, instruction 0: argument 2 of aten::add.out is Scalar, but value 8 is String [argument-type]"
    ]


def test_a_constant_cannot_grow_into_its_neighbour(holding):
    program = ex.read_program(ex.serialize_program(holding(bytes(16), b"neighbour")))
    next(program.tensors()).sizes = [17]
    assert [finding.rule for finding in ex.verify_program(program)] == ["data"]


@pytest.mark.parametrize(
    ("name", "overload", "functional"),
    [
        ("aten::add", "Tensor", True),
        ("aten::conv2d", "", True),
        ("quantized_decomposed::quantize_per_tensor", "default", True),
        ("aten::conv2d", "out", False),
        ("aten::sort", "values", False),
        ("aten::relu_", "", False),
        ("mine::fused", "default", False),
    ],
)
def test_only_functional_variants_are_refused_among_unknown_kernels(program, name, overload, functional):
    program.method().operators = [ex.Operator(name, overload)]
    assert [finding.rule for finding in ex.verify_program(program)] == ["functional-operator"] * functional


def test_a_custom_kernel_is_checked_once_its_signature_is_given(program):
    program.method().operators = [ex.Operator("mine::scale", "out")]
    kernels = {**ex.STOCK_KERNELS, "mine::scale.out": ("Tensor", "Tensor?", "float", "Tensor!", "Tensor")}
    assert [finding.rule for finding in ex.verify_program(program, kernels)] == ["argument-type"]
    ADD(program).args[2] = 7
    assert ex.verify_program(program, kernels) == []
