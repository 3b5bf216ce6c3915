"""From an ExecuTorch program to a folder of C, and a virtual board to run it on."""

from exir_firmware.board.building import missing_tools
from exir_firmware.board.calls import Board, Call, Sizes
from exir_firmware.board.host import HostFirmware
from exir_firmware.board.layers import Layer
from exir_firmware.board.npu import Job, SimulatedNpu
from exir_firmware.c_header import write_c_header
from exir_firmware.cache_lines import CACHE_LINE, whole_lines
from exir_firmware.cpu_share import CpuShare, KernelUse, cpu_share
from exir_firmware.delegates import ETHOS_U_BACKEND
from exir_firmware.errors import FirmwareError, NoInputError
from exir_firmware.folder import write_firmware
from exir_firmware.footprint import Footprint, footprint, program_size
from exir_firmware.hardware.definition import BoardDefinition, board_names, read_board
from exir_firmware.hardware.placement import MemoryUse, Placement, placements
from exir_firmware.hardware.ports import NpuPorts
from exir_firmware.hardware.timing import cpu_instructions
from exir_firmware.machine import simulated_machine
from exir_firmware.manifest import Manifest, read_manifest
from exir_firmware.names import BAD_INDEX, BAD_SIZE, DIVISION_BY_ZERO, MARK, NOT_LOADED, RESET, TOKEN
from exir_firmware.self_test import SampleCall, SelfTest
from exir_firmware.signatures import MethodSignature, Port, read_signatures
from exir_firmware.statuses import StatusError
from exir_firmware.stock_memory import kernel_scratch, planned_arenas

__all__ = [
    "BAD_INDEX",
    "BAD_SIZE",
    "CACHE_LINE",
    "DIVISION_BY_ZERO",
    "ETHOS_U_BACKEND",
    "MARK",
    "NOT_LOADED",
    "RESET",
    "TOKEN",
    "Board",
    "BoardDefinition",
    "Call",
    "CpuShare",
    "FirmwareError",
    "Footprint",
    "HostFirmware",
    "Job",
    "KernelUse",
    "Layer",
    "Manifest",
    "MemoryUse",
    "MethodSignature",
    "NoInputError",
    "NpuPorts",
    "Placement",
    "Port",
    "SampleCall",
    "SelfTest",
    "SimulatedNpu",
    "Sizes",
    "StatusError",
    "board_names",
    "cpu_instructions",
    "cpu_share",
    "footprint",
    "kernel_scratch",
    "missing_tools",
    "placements",
    "planned_arenas",
    "program_size",
    "read_board",
    "read_manifest",
    "read_signatures",
    "simulated_machine",
    "whole_lines",
    "write_c_header",
    "write_firmware",
]
