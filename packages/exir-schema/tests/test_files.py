import errno
import mmap
import os
import tracemalloc

import pytest

import exir_schema as ex


def test_a_file_can_be_rewritten_from_its_own_mapping(program, tmp_path):
    path = tmp_path / "modèle 1.pte"
    ex.write_program(program, path)
    assert path.read_bytes() == ex.serialize_program(program)
    opened = ex.read_program(str(path))
    assert isinstance(opened.named_blobs()["table"].obj, mmap.mmap)
    opened.method("answer").name = "question"
    ex.write_program(opened, path)
    assert opened.named_blobs() == ex.read_program(path).named_blobs() == program.named_blobs()
    assert ex.read_program(path).method("question").outputs == [0]


def test_a_program_outlasts_its_file_being_overwritten(program, tmp_path):
    ex.write_program(program, path := tmp_path / "model.pte")
    opened = ex.read_program(path)
    path.write_bytes(bytes(path.stat().st_size))
    assert ex.serialize_program(opened) == ex.serialize_program(program)


def test_a_buffer_may_be_used_again_once_it_is_given(program):
    buffer = bytearray(b"first")
    program.set_named_blob("a", memoryview(buffer))
    buffer[:] = b"other"
    assert program.named_blobs()["a"] == b"first"


def test_an_edited_file_keeps_its_larger_alignments(tmp_path):
    tensors = [ex.Tensor.contiguous(ex.ScalarType.BYTE, [size]) for size in (3, 300, 5)]
    plan = ex.ExecutionPlan(
        "forward", values=list(map(ex.EValue, tensors)), chains=[ex.Chain()], non_const_buffer_sizes=[0]
    )
    program, alignments = ex.Program(execution_plan=[plan]), {"segment_alignment": 4096, "tensor_alignment": 256}
    for tensor in tensors:
        program.set_tensor_data(tensor, bytes(tensor.nbytes))
    opened = ex.read_program(ex.serialize_program(program, **alignments))
    for each in program, opened:
        each.set_named_blob("added", b"data")
    assert ex.serialize_program(opened) == ex.serialize_program(program, **alignments)
    ex.write_external_data(ex.extract_external_data(program), tmp_path / "a.ptd", segment_alignment=4096)
    ex.write_external_data(ex.read_external_data(tmp_path / "a.ptd"), tmp_path / "b.ptd")
    assert (tmp_path / "a.ptd").read_bytes() == (tmp_path / "b.ptd").read_bytes()


def test_weights_are_never_copied(holding, tmp_path):
    program = holding(bytes(8 << 20), b"\1" * (8 << 20))
    tracemalloc.start()
    try:
        ex.write_program(program, tmp_path / "a.pte")
        ex.write_program(ex.read_program(tmp_path / "a.pte"), tmp_path / "b.pte")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1 << 20 < (tmp_path / "b.pte").stat().st_size


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    def pieces():
        yield b"half"
        raise failure

    path = tmp_path / "model.pte"
    path.write_bytes(b"old")
    with pytest.raises(type(failure)):
        ex.replace_file(path, pieces())
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_an_invalid_program_is_not_written(program, tmp_path):
    program.version = 1
    with pytest.raises(ex.VerificationError, match="version is 1") as raised:
        ex.write_program(program, tmp_path / "model.pte")
    assert [finding.rule for finding in raised.value.findings] == ["version"]
    assert not list(tmp_path.iterdir())


def test_a_link_and_permissions_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o600)
    link.symlink_to(real)
    ex.replace_file(link, [b"new"])
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        ex.replace_file(pipe, [b"through"])
        assert reader.read() == b"through"
    assert pipe.is_fifo()


def test_errors_name_the_users_path(program, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/model\.pte"):
        ex.write_program(program, tmp_path / "absent" / "model.pte")
    (tmp_path / "empty.pte").touch()
    with pytest.raises(ex.FormatError, match=r"empty\.pte is not a valid \.pte file: it has only 0 bytes"):
        ex.read_program(tmp_path / "empty.pte")
