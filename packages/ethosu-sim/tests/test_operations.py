"""What each kind of operation computes, against arithmetic that is written out here."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from assembler import FAST, SCRATCH, U55, U65, U85, Assembler, Map, dense_layer, random_values

from ethosu_sim import Simulator, SimulatorError

every_family = pytest.mark.parametrize("npu", [U55, U65, U85])
SHAPE = 3, 4, 20
A, B, Y = Map(0, SHAPE), Map(1024, SHAPE), Map(2048, SHAPE)


def wide(*maps):
    return [replace(x, dtype="int32") for x in maps]


@every_family
@pytest.mark.parametrize(
    ("function", "reference"),
    [("ADD", np.add), ("SUB", np.subtract), ("MUL", np.multiply), ("MIN", np.minimum), ("MAX", np.maximum)],
)
@pytest.mark.parametrize("other", [SHAPE, (1, 4, 1), (3, 1, 20)])
def test_elementwise_operations_subtract_zero_points_broadcast_and_saturate(npu, function, reference, other):
    a, b, y = replace(A, zero_point=5), replace(B, shape=other, zero_point=-7), replace(Y, zero_point=3)
    left, right = random_values(a), random_values(b)
    result = Assembler(npu).elementwise(function, a, b, y).run({a: left, b: right}, y)
    assert np.array_equal(result, (reference(left - 5, right + 7) + 3).clip(-128, 127))


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        ("AND", lambda a, b: a & b),
        ("OR", lambda a, b: a | b),
        ("XOR", lambda a, b: a ^ b),
        ("AND_NOT", lambda a, b: a & ~b),
        ("NOT", lambda a, b: ~a),
        ("ABS", lambda a, b: abs(a)),
        ("EQ", lambda a, b: -(a == b)),
        ("NE", lambda a, b: -(a != b)),
        ("GE", lambda a, b: -(a >= b)),
        ("GT", lambda a, b: -(a > b)),
        ("DIV", lambda a, b: math.trunc(a / b)),
        ("SHL", lambda a, b: a << b),
        ("SHR", lambda a, b: math.floor(a / 2**b + 0.5)),
        ("LSR", lambda a, b: a % 2**32 >> b),
        ("CLZ", lambda a, b: 32 - (a % 2**32).bit_length()),
    ],
)
def test_operations_on_32_bits(function, reference):
    a, b, y = wide(A, B, Y)
    left, right = random_values(a, most=20), abs(random_values(b, most=8)) + 1
    result = Assembler(U85).elementwise(function, a, b, y).run({a: left, b: right}, y)
    assert result.ravel().tolist() == list(map(reference, left.ravel().tolist(), right.ravel().tolist()))


def test_the_u55_gives_one_operand_a_fixed_factor_when_the_other_has_a_full_scale():
    y = replace(Y, dtype="int32")
    program = Assembler(U55).operands(A, B, y).feature_map("IFM", A, scaled="B", rounding="natural")
    program.emit("OPA_SCALE", multiplier=3 << 20, shift=20).output(y).set(ELEMENTWISE="ADD")
    left, right = random_values(A), random_values(B)
    assert np.array_equal(program.run({A: left, B: right}, y), left * 2**19 + right * 3)


@pytest.mark.parametrize(
    ("rounding", "reference"),
    [
        ("natural", lambda x: math.floor(x + Fraction(1, 2))),
        ("away_from_zero", lambda x: int(math.copysign(math.floor(abs(x) + Fraction(1, 2)), x))),
        ("toward_zero", math.trunc),
        ("down", math.floor),
    ],
)
def test_rounding(rounding, reference):
    x, y, values = Map(0, (1, 1, 256)), Map(256, (1, 1, 256)), range(-128, 128)
    result = Assembler(U85).copy(x, y, scale=(3, 2), rounding=rounding).run({x: values}, y)
    assert result.ravel().tolist() == [reference(Fraction(3 * value, 4)) for value in values]


@every_family
def test_double_rounding_is_tensorflow_lites(npu):
    def rounded_twice(value):
        high = value * multiplier + 2**30 >> 31
        return int(math.copysign(abs(high) + 4 >> 3, high))

    x, y, multiplier = Map(0, (1, 1, 999), "int16"), Map(2048, (1, 1, 999), "int16"), 1_518_500_250
    values = random_values(x).ravel().tolist()
    result = Assembler(npu).copy(x, y, scale=(multiplier, 34), rounding="double").run({x: values}, y).ravel().tolist()
    assert result == list(map(rounded_twice, values))
    assert result != [value * multiplier + 2**33 >> 34 for value in values]


def test_a_u85_keeps_the_low_bits_without_a_clamp():
    x = replace(A, dtype="int16")
    values = random_values(x)
    assert np.array_equal(Assembler(U85).copy(x, Y, clamp=False).run({x: values}, Y), values.astype(np.int8))


@every_family
@pytest.mark.parametrize("function", ["MAX", "AVERAGE"])
def test_pools_leave_padding_out(npu, function):
    x, y = Map(0, (5, 7, 3), zero_point=-20), Map(512, (3, 3, 3), zero_point=-20)
    values = random_values(x)
    result = Assembler(npu).pool(function, x, y, (3, 3), (2, 3), (1, 1, 1, 1)).run({x: values}, y)
    for row, column in np.ndindex(3, 3):
        window = values[max(2 * row - 1, 0) : 2 * row + 2, max(3 * column - 1, 0) : 3 * column + 2] + 20
        mean = np.sign(window.sum((0, 1))) * np.floor(abs(window.mean((0, 1))) + 0.5)
        assert np.array_equal(result[row, column], (window.max((0, 1)) if function == "MAX" else mean) - 20)


@every_family
def test_a_sum_over_channels(npu):
    y, values = Map(2048, (3, 4, 1), "int32"), random_values(A)
    assert np.array_equal(Assembler(npu).pool("REDUCE_SUM", A, y).run({A: values}, y), values.sum(2, keepdims=True))


def test_a_convolution_has_a_bias_and_a_scale_for_each_channel():
    x, y, rng = Map(0, (2, 3, 32), zero_point=9), Map(512, (2, 3, 8), zero_point=-4), np.random.default_rng(0)
    weights, bias, values = rng.integers(-255, 256, (8, 32)), rng.integers(-9999, 9999, 8), random_values(x)
    multiplier, shift = rng.integers(2**30, 2**31, 8), rng.integers(40, 43, 8)
    result = dense_layer(U55, x, y, weights, bias, multiplier, shift).run({x: values}, y)
    scaled = ((values - 9) @ weights.T + bias) * multiplier + (1 << shift - 1) >> shift
    assert np.array_equal(result, (scaled - 4).clip(-128, 127)) and len(np.unique(result)) > 20


def test_a_u85_multiplies_two_feature_maps():
    a, b, y = Map(0, (1, 5, 12), zero_point=3), Map(256, (1, 7, 12), zero_point=-2), Map(512, (1, 5, 7), "int32")
    left, right = random_values(a), random_values(b)
    program = Assembler(U85).window(a).feature_map("IFM2", b).output(y).set(CONV="IFM2_weights")
    assert np.array_equal(program.run({a: left, b: right}, y)[0], (left[0] - 3) @ (right[0] + 2).T)


@every_family
def test_an_8_bit_table(npu):
    entries, values = np.random.default_rng(0).permutation(256).astype(np.int8), random_values(A)
    program = Assembler(npu).load_table(entries).set(DMA_WAIT=0).copy(A, Y, table=True)
    assert np.array_equal(program.run({A: values}, Y), entries[values + 128])


@every_family
def test_a_16_bit_table_interpolates(npu):
    x, y = replace(A, dtype="int16"), replace(Y, dtype="int16")
    points, values = (np.sin(np.arange(513) / 20) * 30000).astype(np.int16), random_values(x)
    program = Assembler(npu).load_table(np.stack((points[:-1], np.diff(points)), 1)).set(DMA_WAIT=0)
    result = program.copy(x, y, table=True).run({x: values}, y)
    assert np.array_equal(result, np.floor(np.interp(values / 128 + 256, np.arange(513), points) + 0.5))


@every_family
def test_bricks_hold_16_channels_of_a_whole_row_at_a_time(npu):
    bricked, raw = replace(Y, shape=(3, 4, 32), bricks=True), Map(Y.offset, (3, 2, 64))
    x = replace(A, shape=bricked.shape)
    values = random_values(x)
    result = Assembler(npu).copy(x, bricked).run({x: values}, raw)
    assert np.array_equal(result.reshape(3, 2, 4, 16), values.reshape(3, 4, 2, 16).swapaxes(1, 2))


@every_family
def test_a_rolling_buffer_wraps_to_its_second_tile(npu):
    program, values = Assembler(npu).window(A).output(Y), random_values(A)
    program.set(IFM_BASE0=2 * 80, IFM_HEIGHT0_M1=0, IFM_BASE2=0, POOL="MAX")
    assert np.array_equal(program.run({A: values}, Y), values[[2, 0, 1]])


@pytest.mark.parametrize("order", ["HWC", "WHC", "HCW", "WCH", "CHW", "CWH"])
def test_a_u85_transposes_as_it_stores(order):
    values = random_values(A)
    expected = values.transpose(["HWC".index(axis) for axis in order])
    y = replace(Y, shape=expected.shape)
    program = Assembler(U85).window(A).output(Y).feature_map("OFM", y, scale="global", order=order).set(POOL="MAX")
    assert np.array_equal(program.run({A: values}, y), expected)


@pytest.mark.parametrize("axis", "HWC")
def test_a_u85_reverses_as_it_stores(axis):
    values = random_values(A)
    result = Assembler(U85).copy(A, Y, reverse=axis).run({A: values}, Y)
    assert np.array_equal(result, np.flip(values, "HWC".index(axis)))


def test_a_chain_passes_results_on_without_memory():
    link, left, right = Map(0, SHAPE, region=1, chained=True), random_values(A), random_values(B)
    program = Assembler(U85).elementwise("MAX", A, B, link).elementwise("SUB", link, B, Y)
    result, untouched = program.run({A: left, B: right}, Y, A)
    assert np.array_equal(result, (np.maximum(left, right) - right).clip(-128, 127))
    assert np.array_equal(untouched, left)


def indexed_dma(scatters):
    table, rows, indices = Map(0, (1, 6, 8)), Map(64, (1, 3, 8)), Map(128, (1, 1, 3), "int32")
    source, destination = (rows, table) if scatters else (table, rows)
    program = Assembler(U85).emit("DMA_SRC_REGION", region=SCRATCH, axes="2D", indexed=not scatters)
    program.emit("DMA_DST_REGION", region=SCRATCH, indexed=scatters)
    program.set(DMA_SRC=source.offset, DMA_DST=destination.offset, DMA_SRC_STRIDE0=8, DMA_DST_STRIDE0=8, DMA_LEN=8)
    program.set(DMA_SIZE0=3, DMA_IDX_REGION=SCRATCH, DMA_IDX=indices.offset, DMA_IDX_MAX=5).emit("DMA_START")
    return program, table, rows, indices


def test_a_gather():
    program, table, rows, indices = indexed_dma(scatters=False)
    values = random_values(table)
    assert np.array_equal(program.run({table: values, indices: [5, 0, 5]}, rows), values[:, [5, 0, 5]])
    with pytest.raises(SimulatorError, match="an index is negative or beyond its maximum"):
        program.run({table: values, indices: [5, 0, 6]}, rows)


def test_a_scatter():
    program, table, rows, indices = indexed_dma(scatters=True)
    values, new = random_values(table), random_values(rows)
    result = program.run({table: values, rows: new, indices: [4, 0, 2]}, table)
    values[:, [4, 0, 2]] = new
    assert np.array_equal(result, values)


def countdown():
    """Adds `count` to `total` and lowers it by one, for as long as it is not zero."""
    count, total, one = wide(*(Map(offset, (1, 1, 1)) for offset in (0, 16, 32)))
    program = Assembler(U85).elementwise("ADD", total, count, total).elementwise("SUB", count, one, count)
    return program.emit("BRANCH", when="true", target=0), count, total, one


def test_a_branch_tests_the_last_result():
    program, count, total, one = countdown()
    simulator = Simulator(program.payload([count, total, one], [total]))
    assert [simulator.run(list(np.int32([n, 0, 1])))[0].item() for n in (100, 1, 4)] == [5050, 1, 10]


def test_a_long_loop_is_stopped():
    program, count, total, one = countdown()
    with pytest.raises(SimulatorError, match="max_branches=50"):
        program.run({count: 100, total: 0, one: 1}, total, max_branches=50)


def test_fast_scratch_counts_for_the_way_that_a_run_does_not_take():
    flag, spill = Map(0, (1, 1, 1)), Map(512, (1, 1, 1), region=FAST)
    program = Assembler(U85).copy(flag, flag)
    rest = Assembler(U85).copy(flag, spill)
    program.emit("BRANCH", when="true", target=program.here + 8 + rest.here).words += rest.words
    assert Simulator(program.payload([flag], [flag])).fast_scratch_used() == 513
    assert program.run({flag: 1}, flag, fast_scratch_size=0).item() == 1
    with pytest.raises(SimulatorError, match="of the fast scratch, which has 0x0"):
        program.run({flag: 0}, flag, fast_scratch_size=0)
