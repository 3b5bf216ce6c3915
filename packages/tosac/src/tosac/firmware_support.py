"""The targets that firmware can be written for."""

from tosac.errors import TosacError
from tosac.targets import Target


def check_firmware(target: Target) -> None:
    if target.backend and not target.npu:
        raise TosacError(f"Firmware is for a Cortex-M, which cannot run {target.name}. Pick an Ethos-U, or portable.")
