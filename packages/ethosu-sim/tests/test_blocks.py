"""What a U55 or U65 does block by block: how far kernels overlap, and whether the blocks fit its RAM."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from assembler import U55, U55_SMALL, U65, WEIGHTS, Assembler, Map, bytewise, random_values

from ethosu_sim import MissingWaitError, OutOfRegionError, Simulator, UnsettledError, disassemble
from ethosu_sim.memory import Memory, Span
from ethosu_sim.units.feature_map import Stored, Tile

MEMORY = Map(0, (1, 256, 16))
ENTRIES = np.arange(256).astype(np.int8)


def run(program):
    program.run({MEMORY: random_values(MEMORY, most=3)}, MEMORY)


def most_overlap(program_with):
    """The highest BLOCKDEP that is accepted. All above it must be refused, and be mended to that one."""
    accepted = []
    for dependency in range(4):
        try:
            run(program_with(dependency))
            accepted.append(dependency)
        except MissingWaitError as error:
            if f"with BLOCKDEP {dependency}" not in str(error):
                raise
    assert accepted == list(range(len(accepted)))
    highest, safe = (program_with(n).payload([MEMORY], [MEMORY]) for n in (3, accepted[-1]))
    mended = replace(highest, commands=Simulator(highest).safe_commands())
    Simulator(mended).run([random_values(MEMORY, most=3).astype(np.int8)])
    assert Simulator(safe).safe_commands() == safe.commands
    assert f"BLOCKDEP {accepted[-1]}" in [" ".join(line.split()[-2:]) for line in disassemble(mended.commands)]
    return accepted[-1]


def maps(shape, **layout):
    return (Map(offset, shape, **layout) for offset in (0, 1024, 2048))


@pytest.mark.parametrize("npu", [U55, U65])
@pytest.mark.parametrize("bricks", [False, True])
@pytest.mark.parametrize(
    ("shape", "most"), [((2, 2, 8), 0), ((4, 2, 8), 1), ((2, 5, 8), 2), ((1, 1, 24), 2), ((4, 4, 8), 3)]
)
def test_a_copy_of_a_copy_may_overlap_all_blocks_but_one(npu, bricks, shape, most):
    a, b, c = maps(shape, bricks=bricks)
    assert most_overlap(lambda n: Assembler(npu).copy(a, b).copy(b, c, dependency=n)) == most


def test_a_wait_or_other_memory_allows_any_overlap():
    a, b, c = maps((2, 2, 8))
    assert most_overlap(lambda n: Assembler(U55).copy(a, b).copy(a, c, dependency=n)) == 3
    assert most_overlap(lambda n: Assembler(U55).copy(a, b).set(KERNEL_WAIT=0).copy(b, c, dependency=n)) == 3
    assert most_overlap(lambda n: Assembler(U55).copy(a, b).set(KERNEL_WAIT=1).copy(b, c, dependency=n)) == 0


@pytest.mark.parametrize(
    ("rows", "window", "most"),
    [
        (8, {}, 3),
        (8, {"kernel": (3, 1), "pad": (1, 0, 1, 0)}, 2),
        (8, {"kernel": (4, 1), "pad": (3, 0, 0, 0)}, 3),
        (5, {"kernel": (4, 1)}, 1),
        (3, {"kernel": (2, 1), "stride": (3, 1)}, 1),
    ],
)
def test_a_window_reaches_into_later_blocks(rows, window, most):
    a, b, c = maps((8, 2, 8))
    c = replace(c, shape=(rows, 2, 8))
    assert most_overlap(lambda n: Assembler(U55).copy(a, b).pool("MAX", b, c, dependency=n, **window)) == most


@pytest.mark.parametrize(("order", "most"), [("depth_first", 1), ("part_kernel", 3)])
def test_a_convolution_has_a_job_for_each_block_of_input_channels(order, most):
    a, b, c = maps((1, 1, 64))

    def program_with(dependency):
        program = Assembler(U55).copy(a, b, block=(2, 2, 16))
        stream = bytewise(np.zeros(8 * 64 * (4 if order == "part_kernel" else 1), int))
        program.set(WEIGHT_REGION=WEIGHTS, WEIGHT0_BASE=program.constant(stream), WEIGHT0_LENGTH=len(stream))
        program.window(b).emit("KERNEL_STRIDE", order=order)
        return program.output(replace(c, shape=(1, 1, 8)), dependency=dependency).emit("CONV")

    assert most_overlap(program_with) == most


def test_addresses_count_and_not_positions():
    a, b, c = maps((8, 2, 8))
    upside_down = replace(b, offset=b.offset + 7 * 16, row_stride=-16)
    last_pixel = replace(b, offset=b.offset + 120, shape=(1, 1, 8))
    assert most_overlap(lambda n: Assembler(U55).copy(a, b).copy(upside_down, c, dependency=n)) == 0
    assert most_overlap(lambda n: Assembler(U55).copy(a, b).elementwise("MAX", a, last_pixel, c, dependency=n)) == 0
    assert most_overlap(lambda n: Assembler(U55).copy(a, b).elementwise("MAX", a, b, c, dependency=n)) == 3


@pytest.mark.parametrize(("npu", "most"), [(U55_SMALL, 0), (U55, 3)])
def test_accumulators_must_not_overwrite_a_table_in_use(npu, most):
    a, b, c = maps((2, 2, 8))

    def program_with(dependency):
        return (
            Assembler(npu).load_table(ENTRIES).set(DMA_WAIT=0).copy(a, b, table=True).copy(a, c, dependency=dependency)
        )

    assert most_overlap(program_with) == most


def product(program, a, first=0, between=0):
    """A run of MULs and REDUCE_SUMs, whose MULs and whose sums have those BLOCKDEPs."""
    products = Map(3072, a.shape, "int32")
    for column in range(10):
        program.elementwise("MUL", a, Map(512 + 8 * column, (1, 1, 8)), products, dependency=first)
        program.pool("REDUCE_SUM", products, Map(2048 + 16 * column, (1, 4, 1), "int32"), dependency=between)
    return program


def test_runs_of_operations_are_checked_at_their_start_and_within():
    a, b, _ = maps((1, 4, 8))
    assert most_overlap(lambda n: product(Assembler(U55).copy(a, b), b, first=n)) == 1
    assert most_overlap(lambda n: product(Assembler(U55), a, between=n)) == 1

    def rows_after_a_copy(written_row, dependency):
        program = Assembler(U55).copy(Map(0, (1, 1, 8)), Map(1024 + 8 * written_row, (1, 1, 8)))
        for row in range(10):
            program.copy(Map(1024 + 8 * row, (1, 1, 8)), Map(2048 + 8 * row, (1, 1, 8)), dependency=dependency)
        return program

    assert most_overlap(lambda n: rows_after_a_copy(0, n)) == 0
    assert most_overlap(lambda n: rows_after_a_copy(2, n)) == 3


@pytest.mark.parametrize("bricked", [False, True])
def test_a_part_of_a_feature_map_holds_its_elements(bricked):
    rng, memory = np.random.default_rng(0), Memory(np.arange(1 << 14, dtype="<i2").view(np.uint8), None)
    tiles = [Tile(range(2), range(3), 4096), Tile(range(2, 5), range(3), 0)]
    stored = Stored(WEIGHTS, np.dtype("<i2"), (2, 5, 3, 50), tiles, (8192, 512, 100, 96), bricked)
    values = stored.read(type("State", (), {"memory": memory}))
    for _ in range(100):
        box = tuple(range(*sorted(rng.choice(extent + 1, 2, replace=False))) for extent in stored.shape[1:])
        found = np.concatenate([memory[span].ravel() for span in stored.part(1, box)])
        assert sorted(found) == sorted(values[1][np.ix_(*box)].ravel())


@pytest.mark.parametrize("effort", [1, 1000])
def test_overlaps_are_exact(effort, monkeypatch):
    monkeypatch.setattr("ethosu_sim.memory._OVERLAP_EFFORT", effort)
    rng, memory = np.random.default_rng(0), Memory(np.zeros(2048, np.uint8), None)

    def bytes_of(span):
        places = itertools.product(*map(range, span.shape))
        return {span.start + np.dot(place, span.strides) + byte for place in places for byte in (0, 1)}

    for _ in range(200):
        a, b = (
            Span(WEIGHTS, int(rng.integers(900, 1000)), (3, 3), tuple(rng.integers(-60, 60, 2)), np.dtype("<i2"))
            for _ in "ab"
        )
        assert bool(memory.overlap([a], [b])) == bool(bytes_of(a) & bytes_of(b))


def pool_with(npu, block, kernel=(1, 1), table=False, rows=2, **registers):
    x, y = Map(0, (rows + kernel[0] - 1, kernel[1], 8)), Map(2048, (rows, 1, 8))
    program = Assembler(npu).load_table(ENTRIES).set(DMA_WAIT=0)
    return program.window(x, kernel).output(y, block=block, table=table).set(**registers, POOL="MAX")


@pytest.mark.parametrize(
    ("npu", "settings", "inputs_end", "accumulators_start"),
    [
        (U55, {"block": (8, 8, 16)}, 6, 14),
        (U55, {"block": (8, 10, 16)}, 6, 6),
        (U55, {"block": (8, 8, 16), "kernel": (5, 5)}, 10, 14),
        (U55, {"block": (4, 4, 16), "kernel": (20, 8)}, 10, 14),
        (U55, {"block": (8, 8, 16), "ACC_FORMAT": "40"}, 6, 10),
        (U55_SMALL, {"block": (4, 4, 16)}, 4, 12),
        (U55_SMALL, {"block": (4, 4, 16), "table": True}, 4, 10),
        (U65, {"block": (2, 64, 32)}, 10, 14),
        (U65, {"block": (2, 64, 32), "rows": 1}, 10, 30),
    ],
)
def test_the_least_room_for_inputs_and_accumulators(npu, settings, inputs_end, accumulators_start):
    run(pool_with(npu, IFM_IB_END=inputs_end, AB_START=accumulators_start, **settings))
    for end, start, message in (
        (inputs_end - 1, accumulators_start, "for the IFM"),
        (inputs_end, accumulators_start + 1, "for the accumulators"),
        (accumulators_start + 1, accumulators_start, "its inputs end at"),
    ):
        with pytest.raises(OutOfRegionError, match=message):
            run(pool_with(npu, IFM_IB_END=end, AB_START=start, **settings))


def test_two_operands_need_room_below_the_tables():
    a, b, c = maps((2, 2, 8))

    def add(second, end):
        program = Assembler(U55).operands(a, b, c).output(c, block=(8, 8, 64))
        run(program.set(IFM2_IB_START=second, IFM_IB_END=end, AB_START=end, ELEMENTWISE="ADD"))

    add(10, 18)
    add(14, 22)
    for second, end in (9, 22), (15, 22), (10, 24):
        with pytest.raises(OutOfRegionError):
            add(second, end)


@pytest.mark.parametrize("block", [(1, 1, 8), (1, 2, 4), (1, 66, 8), (1, 2, 136)])
def test_a_block_that_the_npu_cannot_make(block):
    with pytest.raises(UnsettledError, match="micro-blocks"):
        run(pool_with(U55, block))
