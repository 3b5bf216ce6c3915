"""Checks that a quantized model which came without calibration data owes no range to its example inputs."""

from arm_passes.checks.finding import Finding, listed
from arm_passes.prepared import PreparedProgram


def check_own_scales(quantized: PreparedProgram) -> list[Finding]:
    if not (guessed := quantized.guessed_ranges()):
        return []
    message = (
        f"The model's own quantization says too little about the range of {listed(guessed)}, and ranges from the "
        "example inputs will not hold for real ones. Give calibration data, which sets only the missing ranges."
    )
    return [Finding("constant_calibration", message)]
