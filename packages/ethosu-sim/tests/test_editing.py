import numpy as np
import pytest
from assembler import U55, Assembler

from ethosu_sim import Instruction, SimulatorError, Splice, StreamEditor, disassemble


def stream(*steps):
    """Each step sets some registers, and then waits."""
    program = Assembler(U55)
    for registers in steps:
        program.set(**registers).emit("KERNEL_WAIT", 1)
    return program.payload([], []).commands


def spliced(commands, positions, *instructions):
    return StreamEditor(commands).spliced([Splice(positions, instructions)])


def test_later_operations_find_the_registers_as_they_were_left():
    old = stream({"IFM_BASE0": 16, "OFM_BASE0": 32}, {"OFM_BASE0": 48, "BLOCKDEP": 2}, {"IFM_BASE0": 64})
    settings = {"OFM_BASE0": 1 << 36, "IFM_ZERO_POINT": -3, "OFM_PRECISION.bits": "16", "OFM_PRECISION.sign": 1}
    first, new, last, _ = StreamEditor(spliced(old, range(1, 2), Instruction("POOL", "AVERAGE", settings))).operations
    assert (new.name, new.mode, new["OFM_BASE0"], new.signed("IFM_ZERO_POINT", 16)) == ("POOL", "AVERAGE", 1 << 36, -3)
    assert (new.choice("OFM_PRECISION.bits"), new.choice("OFM_PRECISION.sign")) == ("16", "signed")
    assert (first["OFM_BASE0"], new["IFM_BASE0"], new["BLOCKDEP"]) == (32, 16, 2)
    assert (last["IFM_BASE0"], last["OFM_BASE0"], last["BLOCKDEP"]) == (64, 48, 2)


def test_a_register_is_set_only_when_it_changes():
    same = Instruction("DMA_WAIT", 0, {"IFM_BASE0": 16})
    _, *lines = disassemble(spliced(stream({"IFM_BASE0": 16}, {}), range(1, 2), same, same))
    assert [line.split()[1] for line in lines] == ["IFM_BASE0", "KERNEL_WAIT", "DMA_WAIT", "DMA_WAIT", "STOP"]


def test_no_splice_changes_nothing():
    commands = stream({"IFM_BASE0": 16}, {"IFM_BASE0": 32})
    assert np.array_equal(StreamEditor(commands).spliced([]), commands)


@pytest.mark.parametrize(
    ("positions", "instruction", "message"),
    [
        (range(1), Instruction("IFM_BASE0"), "no operation IFM_BASE0"),
        (range(1), Instruction("CONV", 0, {"POOL": 1}), "no register POOL"),
        (range(1), Instruction("CONV", 0, {"IFM_PRECISION.colour": 1}), "no field 'colour'"),
        (range(1), Instruction("CONV", 0, {"OFM_WIDTH_M1": 1 << 16}), "cannot be 65536"),
        (range(1), Instruction("POOL", "MIN"), "cannot be MIN"),
        (range(2), Instruction("CONV"), "leave the STOP"),
    ],
)
def test_what_the_npu_has_no_command_for_is_refused(positions, instruction, message):
    with pytest.raises(SimulatorError, match=message):
        spliced(stream({}), positions, instruction)
