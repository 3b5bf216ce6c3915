import copy

import pytest

import exir_schema as ex

FOUR_FLOATS = ex.TensorLayout(ex.ScalarType.FLOAT, [4], [0])


def test_entries_come_back_and_equal_data_is_stored_once(tmp_path):
    data = bytes(range(16))
    entries = {"a": ex.ExternalData(data, FOUR_FLOATS), "poids é": ex.ExternalData(data), "none": ex.ExternalData(b"")}
    ex.write_external_data(entries, tmp_path / "w.ptd")
    assert ex.read_external_data(tmp_path / "w.ptd") == entries
    assert (tmp_path / "w.ptd").read_bytes().count(data) == 1


def test_constants_move_out_and_back_in(program, tmp_path):
    weight = bytes(program.tensor_data(program.method().values[1].val))
    ex.write_external_data(ex.extract_external_data(program), tmp_path / "w.ptd")
    data = ex.serialize_program(program)
    assert weight not in data

    back = ex.read_program(data)
    tensor = back.method().values[1].val
    with pytest.raises(ex.ExirError, match=r"in a \.ptd file"):
        back.tensor_data(tensor)
    ex.embed_external_data(back, {**ex.read_external_data(tmp_path / "w.ptd"), "opaque": ex.ExternalData(b"blob")})
    assert back.tensor_data(tensor) == weight
    assert back.named_blobs()["opaque"] == b"blob"


def test_constants_of_one_name_get_their_own_keys(holding):
    program = holding(b"one", b"two")
    for tensor in program.tensors():
        tensor.extra_tensor_info = ex.ExtraTensorInfo(fully_qualified_name="weight")
    entries = ex.extract_external_data(program)
    assert [entries[tensor.external_key].data for tensor in program.tensors()] == [b"one", b"two"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (None, "no entry 'constant1'"),
        (ex.ExternalData(bytes(16), FOUR_FLOATS), "expects 'constant1' to be"),
        (ex.ExternalData(b"t"), "needs 3 bytes"),
    ],
)
def test_the_wrong_weights_are_refused_and_change_nothing(holding, entry, message):
    program = holding(b"one", b"two")
    entries = ex.extract_external_data(program) | {"constant1": entry}
    before = copy.deepcopy(program)
    with pytest.raises(ex.ExirError, match=message):
        ex.embed_external_data(program, {key: value for key, value in entries.items() if value})
    assert program == before


def test_data_too_short_for_its_layout_is_not_written(tmp_path):
    with pytest.raises(ex.ExirError, match="needs 16 bytes"):
        ex.write_external_data({"w": ex.ExternalData(bytes(15), FOUR_FLOATS)}, tmp_path / "w.ptd")
