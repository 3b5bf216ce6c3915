"""A damaged file raises FormatError, or reads as a program that every other function can take.

EXIR_FUZZ_ROUNDS sets the length of the random search.
"""

import contextlib
import copy
import os
import random
import struct
from dataclasses import make_dataclass

import flatbuffers
import pytest

import exir_schema as ex
from exir_schema.encoder import _Encoder
from exir_schema.ptd import NamedData

pytestmark = pytest.mark.filterwarnings("ignore:the file has fields of a newer schema")

ROUNDS = int(os.environ.get("EXIR_FUZZ_ROUNDS", "1200"))
EDGES = [0, 1, 4, 0x7F, 0xFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 4, 2**32 - 1]


@pytest.fixture
def ptd(program, tmp_path):
    ex.write_external_data({**ex.extract_external_data(program), "blob": ex.ExternalData(b"abc")}, tmp_path / "w.ptd")
    return (tmp_path / "w.ptd").read_bytes()


def mutants(data):
    rng = random.Random(len(data))
    for _ in range(ROUNDS):
        mutant = bytearray(data)
        for _ in range(rng.choice([1, 1, 2, 5])):
            at = rng.randrange(len(data) - 4) & ~3
            match rng.randrange(4):
                case 0:
                    mutant[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
                case 1:
                    mutant[at : at + 4] = struct.pack("<I", rng.choice(EDGES))
                case 2:
                    mutant[at : at + 4] = struct.pack("<I", rng.randrange(len(data)) & ~3)
                case 3:
                    source = rng.randrange(len(data) - 4)
                    mutant[at : at + 4] = data[source : source + 4]
        yield bytes(mutant)


def test_every_cut_is_noticed(program, ptd):
    for read, data in ((ex.read_program, ex.serialize_program(program)), (ex.read_external_data, ptd)):
        for length in range(len(data)):
            with pytest.raises(ex.FormatError):
                read(data[:length])


def test_corrupted_programs(program):
    outcomes = set()
    for data in mutants(ex.serialize_program(program)):
        try:
            summary = ex.summarize_program(data)
        except ex.FormatError:
            outcomes.add("unreadable")
            continue
        damaged = ex.read_program(data)
        text = ex.program_to_json(damaged)
        assert ex.program_to_json(ex.program_from_json(text)) == text
        if summary.findings:
            outcomes.add("invalid")
            with contextlib.suppress(ex.ExirError):
                ex.serialize_program(damaged, verify=False)
        else:
            outcomes.add("valid")
            assert ex.verify_file(ex.serialize_program(damaged)) == []
    assert outcomes == {"unreadable", "invalid", "valid"}


def test_corrupted_external_data(program, ptd):
    pte, refused = ex.serialize_program(program), 0
    for data in mutants(ptd):
        try:
            entries = ex.summarize_external_data(data).entries
            ex.embed_external_data(ex.read_program(pte), entries)
        except ex.ExirError:
            refused += 1
    assert 0 < refused < ROUNDS


def test_corrupted_json(program):
    refused = 0
    for data in mutants(ex.program_to_json(program).encode()):
        try:
            ex.verify_program(ex.program_from_json(data))
        except ex.FormatError:
            refused += 1
    assert 0 < refused < ROUNDS


def table_of(builder, slot, child):
    builder.StartObject(slot + 1)
    builder.PrependUOffsetTRelativeSlot(slot, child, 0)
    return builder.EndObject()


def finished(builder, root):
    builder.Finish(root, b"ET12")
    return builder.Output()


def test_a_small_file_cannot_describe_a_huge_tree():
    builder = flatbuffers.Builder()
    builder.StartObject(0)
    table = builder.EndObject()
    for slot in (0, 3, 5, 1):  # A thousand frames in each frame list, in each chain, in each method.
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(table)
        table = table_of(builder, slot, builder.EndVector())
    with pytest.raises(ex.FormatError, match="far more data than the file holds"):
        ex.read_program(finished(builder, table))


def test_an_absurd_rank_is_refused_before_its_size_is_computed(holding):
    tensor = ex.Tensor(scalar_type=ex.ScalarType.FLOAT, sizes=[2**31 - 1] * 1000, dim_order=[])
    with pytest.raises(ex.FormatError, match="1000 dimensions"):
        ex.read_program(ex.serialize_program(holding(tensor), verify=False))


def test_a_newer_schemas_fields_are_not_dropped(tmp_path):
    builder = flatbuffers.Builder()
    data = finished(builder, table_of(builder, 8, builder.CreateString("new")))
    with pytest.warns(UserWarning, match="newer schema in Program"):
        program = ex.read_program(data)
    assert program == ex.Program() and "newer-schema" in {finding.rule for finding in ex.verify_file(data)}
    (path := tmp_path / "new.pte").write_bytes(data)
    for each in program, copy.deepcopy(program), ex.program_from_json(ex.program_to_json(program)):
        with pytest.raises(ex.ExirError, match=r"would drop .* in Program"):
            ex.write_program(each, path, verify=False)
    assert path.read_bytes() == data
    program.newer_tables = ()
    assert ex.read_program(ex.serialize_program(program, verify=False)).newer_tables == ()


def test_nor_are_those_of_external_data(program, monkeypatch, tmp_path):
    newer = make_dataclass("NamedData", [("added", bool, True)], bases=(NamedData,))
    encode_table = _Encoder.table
    with monkeypatch.context() as patch:
        patch.setattr("exir_schema.ptd.NamedData", newer)
        patch.setattr(
            "exir_schema.encoder._Encoder.table", lambda self, _, table: encode_table(self, type(table), table)
        )
        ex.write_external_data(ex.extract_external_data(program), tmp_path / "new.ptd")
    entries = ex.read_external_data(tmp_path / "new.ptd")
    with pytest.raises(ex.ExirError, match=r"would drop .* in NamedData"):
        ex.write_external_data(entries, tmp_path / "new.ptd")
    ex.embed_external_data(program, entries)
    with pytest.raises(ex.ExirError, match=r"would drop .* in NamedData"):
        ex.serialize_program(program)


def test_another_kind_of_file_is_named(ptd):
    with pytest.raises(ex.FormatError, match="FT01"):
        ex.read_program(ptd)
