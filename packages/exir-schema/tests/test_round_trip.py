import array
import copy
import json
import math
import pickle
import random
import struct

import pytest

import exir_schema as ex


def through_bytes(program):
    return ex.read_program(ex.serialize_program(program))


def through_json(program):
    return ex.program_from_json(ex.program_to_json(program))


def contents(program):
    return [None if (data := program.tensor_data(tensor)) is None else bytes(data) for tensor in program.tensors()]


def test_everything_comes_back(program):
    back = through_bytes(program)
    before, after = program.method(), back.method()
    assert after.chains == before.chains
    assert after.values[3:] == before.values[3:]
    assert after.values[3].val.allocation_info.memory_offset == 2**32 + 32
    assert after.non_const_buffer_device == before.non_const_buffer_device
    assert after.delegates[0].compile_specs == before.delegates[0].compile_specs
    assert back.method("answer") == program.method("answer")
    assert contents(back) == contents(program)
    assert back.delegate_data(after.delegates[0]) == b"payload"
    assert back.named_blobs() == {"table": b"looked up by key"}


def test_writing_is_repeatable_and_leaves_the_program_alone(program):
    untouched = copy.deepcopy(program)
    data = ex.serialize_program(program)
    assert program == untouched
    assert ex.serialize_program(ex.read_program(data)) == data
    assert ex.verify_file(data) == []


def test_json_keeps_a_built_and_a_read_program(program):
    for each in (program, through_bytes(program)):
        assert through_json(each) == each


@pytest.mark.parametrize("trip", [through_bytes, through_json])
def test_special_floats_keep_their_bits(holding, trip):
    numbers = [math.inf, -math.inf, math.nan, -math.nan, -0.0, 0.0, 5e-324, 0.1]
    *doubles, listed = trip(holding(*map(ex.Double, numbers), ex.DoubleList(numbers))).method().values
    expected = struct.pack("8d", *numbers)
    assert struct.pack("8d", *(value.val.double_val for value in doubles)) == expected
    assert struct.pack("8d", *listed.val.items) == expected


def test_json_is_strict(holding):
    text = ex.program_to_json(holding(ex.Double(math.inf)))
    document = json.loads(text, parse_constant=pytest.fail)
    assert document["execution_plan"][0]["values"] == [{"val_type": "Double", "val": {"double_val": "inf"}}]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(program, encoding):
    text = ex.program_to_json(program, indent=2).replace("\n", "\r\n")
    assert ex.program_from_json(text.encode(encoding)) == program


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 0', '"version": -1', "program.version cannot be -1"),
        ('"version": 0', '"version": true', "program.version cannot be true"),
        ('"version"', '"verison"', "no field 'verison'"),
        ('"FLOAT"', '"REAL"', r"values\[0\].val.scalar_type cannot be"),
        ('"val_type": "Int"', '"val_type": "Long"', "val_type must be one of"),
        ('"name": "answer", ', "", r"execution_plan\[1\].name is missing"),
        ("{", "[" * 100_000, "not JSON"),
    ],
    ids=range(7),
)
def test_a_json_mistake_is_located(program, old, new, message):
    with pytest.raises(ex.FormatError, match=message):
        ex.program_from_json(ex.program_to_json(program).replace(old, new, 1))


@pytest.mark.parametrize("seed", range(20))
def test_each_distinct_constant_is_stored_once_and_aligned(holding, seed):
    rng = random.Random(seed)
    # Some differ only in the middle, where the writer's quick comparison does not look.
    choices = [b"", rng.randbytes(3), rng.randbytes(40), *(bytes(600) + bytes([n]) + bytes(600) for n in range(3))]
    blobs = rng.choices(choices, k=12)
    alignment = rng.choice([16, 64, 4096])
    data = ex.serialize_program(holding(*blobs), tensor_alignment=alignment)
    back = ex.read_program(data)
    assert contents(back) == blobs
    offsets = back.constant_segment.offsets[1:]
    assert len(offsets) == len(set(blobs))
    (base,) = struct.unpack_from("<Q", data, 24)
    assert all((base + offset) % alignment == 0 for offset in offsets)


def test_replacing_a_shared_constant_changes_one_tensor_and_drops_unused_bytes(holding):
    program = through_bytes(holding(b"same", b"same", b"obsolete"))
    first, _, third = program.tensors()
    program.set_tensor_data(first, b"mine")
    program.set_tensor_data(third, b"replaced")
    data = ex.serialize_program(program)
    assert contents(ex.read_program(data)) == [b"mine", b"same", b"replaced"]
    assert b"obsolete" not in data


def test_several_states_share_one_segment(holding):
    states = [ex.Tensor.contiguous(ex.ScalarType.BYTE, [3], ex.AllocationDetails.at(1, at)) for at in (0, 3)]
    program = holding(*states)
    program.method().non_const_buffer_sizes = [0, 6]
    program.set_tensor_data(states[0], b"one")
    program.set_tensor_data(states[1], b"two")
    back = through_bytes(program)
    assert contents(back) == [b"one", b"two"]
    assert len(back.mutable_data_segments) == 1


def test_typed_and_strided_buffers_are_taken_as_their_elements(holding):
    tensor = ex.Tensor.contiguous(ex.ScalarType.SHORT, [3])
    program = holding(tensor)
    program.set_tensor_data(tensor, memoryview(array.array("h", range(6)))[::2])
    assert contents(through_bytes(program)) == [struct.pack("<3h", 0, 2, 4)]
    with pytest.raises(ex.ExirError, match="needs 6 bytes, but the data has 5"):
        program.set_tensor_data(tensor, b"short")


def test_a_read_program_can_be_copied_and_pickled(program):
    back = through_bytes(program)
    assert copy.deepcopy(back) == back
    assert pickle.loads(pickle.dumps(back)) == back


def test_the_most_repetitive_program_stays_within_the_readers_budget(holding):
    tensor = ex.Tensor.contiguous(ex.ScalarType.FLOAT, [1] * 8, ex.AllocationDetails(1))
    tensor.extra_tensor_info = ex.ExtraTensorInfo(device_index=1)
    program = holding(*[tensor] * 3000)
    data = ex.serialize_program(program, verify=False)
    assert len(data) < 5 * 3000
    assert ex.read_program(data).method() == program.method()


@pytest.mark.parametrize(
    ("value", "message"),
    [(ex.Int(2**63), "Int.int_val"), (ex.Int(0.5), "Int.int_val"), (ex.String(3), "String"), (None, "EValue.val")],
)
def test_a_value_that_the_schema_cannot_hold_is_named(holding, value, message):
    with pytest.raises(ex.ExirError, match=f"cannot write {message}"):
        ex.serialize_program(holding(value), verify=False)


def test_a_bad_alignment_is_refused(program):
    with pytest.raises(ex.ExirError, match="power of two"):
        ex.serialize_program(program, segment_alignment=100)
