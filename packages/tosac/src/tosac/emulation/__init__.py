"""Runs a firmware folder on a virtual board: QEMU's Cortex-M55, with ethosu-sim as its NPU."""

from tosac.emulation.board import Board, Call, FirmwareError, Sizes, virtual_board
from tosac.emulation.npu import Job, SimulatedNpu

__all__ = ["Board", "Call", "FirmwareError", "Job", "SimulatedNpu", "Sizes", "virtual_board"]
