"""Finds the samples of one method."""

from torch.export import ExportedProgram

from arm_passes import ArmPassError, Program
from arm_passes.checks import CallLog, Stream
from tosac.errors import TosacError


def example_of(exported: ExportedProgram, program: Program, required: bool) -> Stream:
    try:
        return [program.convention.flatten_inputs(*(exported.example_inputs or ((),)))]
    except ArmPassError:
        if required:
            raise TosacError("The model has no example inputs of the compiled sizes. Give calibration data.") from None
        return []


def stream_of(data: Stream | CallLog | None, method: str) -> Stream | None:
    """One method's samples."""
    return data.samples_of(method) if isinstance(data, CallLog) else data
