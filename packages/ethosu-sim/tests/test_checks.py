"""Programs that would misbehave on an NPU, and those of which nobody can say."""

from dataclasses import replace

import numpy as np
import pytest
from assembler import FAST, SCRATCH, U55, U55_SMALL, U65, U85, WEIGHTS, Assembler, Map, random_values

from ethosu_sim import (
    MissingWaitError,
    OutOfRegionError,
    TableNotLoadedError,
    UnsettledError,
    UnwrittenReadError,
)

every_family = pytest.mark.parametrize("npu", [U55, U65, U85])
A, B, C, D = (Map(offset, (2, 4, 16)) for offset in (0, 128, 256, 384))
GIVEN = {A: random_values(A)}
ENTRIES = np.arange(256).astype(np.int8)


def move(program, source, destination):
    return program.dma((SCRATCH, source.offset), (SCRATCH, destination.offset), 128)


@every_family
def test_an_operand_that_nothing_wrote(npu):
    with pytest.raises(UnwrittenReadError, match=r"POOL at 0x\w+: it reads bytes 0x1 to 0x81 of the scratch"):
        Assembler(npu).copy(replace(A, offset=1), C).run(GIVEN, C)


def test_an_output_that_is_written_in_part():
    with pytest.raises(UnwrittenReadError, match="output 0"):
        Assembler(U55).copy(replace(A, shape=(1, 4, 16)), replace(B, shape=(1, 4, 16))).run(GIVEN, B)


def test_a_dma_may_copy_unwritten_bytes_but_they_stay_unwritten():
    program = move(Assembler(U55), B, C).set(DMA_WAIT=0)
    assert np.array_equal(program.run(GIVEN, A), GIVEN[A])
    with pytest.raises(UnwrittenReadError):
        program.run(GIVEN, C)


def test_an_empty_chaining_buffer():
    with pytest.raises(UnwrittenReadError, match="chaining buffer 2"):
        Assembler(U85).elementwise("ADD", A, replace(B, region=2, chained=True), C).run(GIVEN, C)


@every_family
@pytest.mark.parametrize(
    ("target", "message"),
    [
        (replace(B, offset=4096 - 127), "0xf81 to 0x1001 of the scratch, which has 0x1000"),
        (replace(B, offset=0, row_stride=-64), "-0x40 to 0x40 of the scratch"),
        (replace(B, region=FAST), "of the fast scratch, which has 0xff"),
        (replace(B, region=5), "of region 5"),
        (replace(B, region=WEIGHTS), "which are constant"),
    ],
)
def test_a_write_outside_its_region(npu, target, message):
    program = Assembler(npu).copy(A, target)
    program.constant(bytes(256))
    with pytest.raises(OutOfRegionError, match=message):
        program.run(GIVEN, A, fast_scratch_size=255)


def test_a_port_outside_the_scratch():
    with pytest.raises(OutOfRegionError, match="output 0"):
        Assembler(U55, scratch=255).run(GIVEN, B)


@every_family
def test_a_table_that_is_loaded_in_part(npu):
    with pytest.raises(TableNotLoadedError):
        Assembler(npu).load_table(ENTRIES[:240]).set(DMA_WAIT=0).copy(A, B, table=True).run(GIVEN, B)


def test_the_smallest_npus_lose_their_table_to_any_other_operation():
    def run(npu):
        return Assembler(npu).load_table(ENTRIES).set(DMA_WAIT=0).copy(A, B).copy(B, C, table=True).run(GIVEN, C)

    assert np.array_equal(run(U55), ENTRIES[GIVEN[A] + 128])
    with pytest.raises(TableNotLoadedError):
        run(U55_SMALL)


@every_family
@pytest.mark.parametrize(
    ("first", "wait", "second"),
    [
        (lambda p: move(p, A, B), "DMA_WAIT", lambda p: p.copy(B, C)),
        (lambda p: move(p, A, C), "DMA_WAIT", lambda p: p.copy(A, A)),
        (lambda p: p.load_table(ENTRIES), "DMA_WAIT", lambda p: p.copy(A, C, table=True)),
        (lambda p: p.copy(A, B), "KERNEL_WAIT", lambda p: move(p, B, C)),
        (lambda p: p.copy(A, C), "KERNEL_WAIT", lambda p: move(p, D, A)),
    ],
    ids=["kernel reads", "kernel overwrites", "kernel looks up", "DMA reads", "DMA overwrites"],
)
def test_a_missing_wait(npu, first, wait, second):
    second(first(Assembler(npu)).emit(wait, 0)).run(GIVEN, C)
    for too_little in first(Assembler(npu)), first(Assembler(npu)).emit(wait, 1):
        with pytest.raises(MissingWaitError, match="without waiting for the"):
            second(too_little).run(GIVEN, C)


def test_only_so_many_operations_are_in_flight():
    def after_another_dma(npu):
        return move(move(Assembler(npu), A, B), A, D).copy(B, C).run(GIVEN, C)

    assert np.array_equal(after_another_dma(U55), GIVEN[A])
    with pytest.raises(MissingWaitError):
        after_another_dma(U65)
    program = move(Assembler(U55).copy(A, B).copy(A, D).copy(A, D), B, C)
    assert np.array_equal(program.run(GIVEN, C), GIVEN[A])


def test_interleaved_parts_need_no_wait():
    gaps = Map(512, (2, 4, 16), row_stride=128)
    program = Assembler(U55).copy(A, gaps).dma((SCRATCH, 0), (SCRATCH, 512 + 64), 64)
    assert np.array_equal(program.run(GIVEN, Map(512, (3, 4, 16))), GIVEN[A][[0, 0, 1]])


WIDE = replace(A, shape=(1, 1, 1), dtype="int32")


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (Assembler(U55).set(POOL="MAX"), "which the stream never sets"),
        (Assembler(U55).copy(replace(A, shape=(1, 4, 16)), Map(16, (1, 4, 16))), "the order of its blocks matters"),
        (Assembler(U55).copy(A, replace(B, row_stride=16)), "several results to one address"),
        (Assembler(U55).copy(WIDE, WIDE), "it pools 32-bit values"),
        (Assembler(U55).window(A).output(B).emit("ACTIVATION", function="tanh").set(POOL="MAX"), "built-in tanh"),
        (Assembler(U85).elementwise("SUB", WIDE, WIDE, WIDE).elementwise("DIV", WIDE, WIDE, WIDE), "divides by zero"),
        (Assembler(U85).elementwise("SHL", WIDE, WIDE, WIDE), "more than 31 bits"),
        (Assembler(U85).elementwise("MUL", WIDE, WIDE, WIDE), "may wrap or saturate"),
        (Assembler(U85).copy(A, B).emit("BRANCH", when="true"), "no single value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_open_material_does_not_settle_is_not_guessed(program, message):
    with pytest.raises(UnsettledError, match=message):
        program.run(GIVEN, A)
