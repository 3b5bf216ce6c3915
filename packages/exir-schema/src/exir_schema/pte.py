"""Reading and writing programs."""

from exir_schema import pte_file
from exir_schema.errors import VerificationError, check_is_whole
from exir_schema.files import Source, StrPath, naming, replace_file, view_of
from exir_schema.packing import pack
from exir_schema.program import Program
from exir_schema.segments import SEGMENT_ALIGNMENT, TENSOR_ALIGNMENT, Rope, alignment_to_keep
from exir_schema.verifier import verify_program


def read_program(source: Source) -> Program:
    """Reads a `.pte` from bytes or a path. Weights and payloads are views of the bytes or of the mapped file."""
    with naming(source, ".pte"):
        return pte_file.parse(view_of(source)).program


def write_program(
    program: Program,
    path: StrPath,
    *,
    verify: bool = True,
    segment_alignment: int | None = None,
    tensor_alignment: int | None = None,
) -> None:
    """Streams the program and its data to `path`, which is replaced only once the whole file is on disk."""
    replace_file(path, _render(program, verify, segment_alignment, tensor_alignment).pieces)


def serialize_program(
    program: Program,
    *,
    verify: bool = True,
    segment_alignment: int | None = None,
    tensor_alignment: int | None = None,
) -> bytes:
    """The bytes that `write_program` writes."""
    return b"".join(_render(program, verify, segment_alignment, tensor_alignment).pieces)


def _render(program: Program, verify: bool, segment_alignment: int | None, tensor_alignment: int | None) -> Rope:
    check_is_whole(program.newer_tables)
    segment_alignment = alignment_to_keep(segment_alignment, SEGMENT_ALIGNMENT, program.alignments[0])
    tensor_alignment = alignment_to_keep(tensor_alignment, TENSOR_ALIGNMENT, program.alignments[1])
    if verify and (findings := verify_program(program)):
        raise VerificationError(findings)
    alignment = max(segment_alignment, tensor_alignment)
    return pte_file.render(*pack(program, alignment, tensor_alignment), alignment)
