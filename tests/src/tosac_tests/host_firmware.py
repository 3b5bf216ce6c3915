"""Plain C firmware, built strictly for this computer and called with tensors."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import pytest
import torch

import exir_firmware

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def uses_board() -> bool:
    """Whether the tests that need the virtual board run. CI requires them."""
    return "TOSAC_REQUIRE_BOARD" in os.environ or not exir_firmware.missing_tools()


class HostFirmware(exir_firmware.HostFirmware):
    """Its results are tensors, and any warning of the compiler's is an error."""

    def __init__(self, folder: Path, flags: Sequence[str] = ()) -> None:
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        super().__init__(folder, [*STRICT, *flags])

    def read(self, method=None):
        return list(map(torch.from_numpy, super().read(method)))
