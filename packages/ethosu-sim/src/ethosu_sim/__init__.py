"""What an Ethos-U55, U65 or U85 does with a command stream."""

from ethosu_sim.editing import Instruction, Settings, Splice, StreamEditor
from ethosu_sim.errors import (
    DamagedPayloadError,
    MissingWaitError,
    OutOfRegionError,
    ProgramError,
    SimulatorError,
    TableNotLoadedError,
    UnsettledError,
    UnwrittenReadError,
)
from ethosu_sim.npu import Npu
from ethosu_sim.payload import Payload, Port, read_blocks, read_ports
from ethosu_sim.relocation import Relocation
from ethosu_sim.simulator import Simulator, run_payload
from ethosu_sim.stream.disassembly import disassemble
from ethosu_sim.stream.registers import Issue

__all__ = [
    "DamagedPayloadError",
    "Instruction",
    "Issue",
    "MissingWaitError",
    "Npu",
    "OutOfRegionError",
    "Payload",
    "Port",
    "ProgramError",
    "Relocation",
    "Settings",
    "Simulator",
    "SimulatorError",
    "Splice",
    "StreamEditor",
    "TableNotLoadedError",
    "UnsettledError",
    "UnwrittenReadError",
    "disassemble",
    "read_blocks",
    "read_ports",
    "run_payload",
]
