"""Products of two activations, with weights that the NPU makes at run time."""

import numpy as np
import pytest
from ethosu import mlw_codec

from ethosu_backend import CONFIGURATIONS, EthosUBackend
from ethosu_backend.products.splicing import OPERATOR
from ethosu_backend.products.stream import FIRST_WEIGHT_BYTE, FIRST_WEIGHT_SHIFT, Stream
from ethosu_backend.products.terms import term_tables
from ethosu_sim import Instruction, MissingWaitError, Payload, Simulator, Splice, StreamEditor
from tosa_opt import name_after_locations
from tosa_spec import DType, Graph, Interpreter, Op

NPUS = [name for name, (npu, _) in CONFIGURATIONS.items() if npu.has_runtime_weights]
U55 = "ethos-u55-128"


def multiplied(graph, a, b, zero_points=(3, -5), out=DType.INT8):
    sums = graph.add(Op.MATMUL, a, b, *(graph.const([zero], DType.INT8) for zero in zero_points))
    if out is DType.INT32:
        return sums
    shift = 46 - out.bits + a.shape[2].bit_length() // 2
    scale = graph.const([1234567890], DType.INT32), graph.const([shift], DType.INT8), graph.const([0], DType.INT32)
    return graph.add(Op.RESCALE, sums, *scale, graph.const([7 * (out is DType.INT8)], out), out=out)


def product(batch, rows, depth, columns, lowest=-128, **options):
    graph = Graph()
    a, b = graph.input("a", (batch, rows, depth), DType.INT8), graph.input("b", (batch, depth, columns), DType.INT8)
    b = graph.add(Op.CLAMP, b, min_val=lowest, max_val=127) if lowest > -128 else b
    graph.outputs.append(multiplied(graph, a, b, **options))
    return graph


def exact(graph, npu=U55, **options):
    """The estimate of Vela's program as it is edited, with no repair, once that has given the graph's bits."""
    partition, rng = EthosUBackend(npu, **options).emit(graph), np.random.default_rng(0)
    simulator = Simulator(partition.payload.data, fast_scratch_size=partition.estimate.fast_scratch)
    for noise, values in enumerate((np.arange(-128, 128), [-128, 127])):
        inputs = [rng.choice(values, value.shape).astype(np.int8) for value in graph.inputs]
        for ours, theirs in zip(simulator.run(inputs, noise), Interpreter(graph).run(inputs), strict=True):
            np.testing.assert_array_equal(ours.reshape(theirs.shape), theirs)
    return partition.estimate


def edited(estimate):
    return sum(layer.operator == OPERATOR for layer in estimate.layers)


@pytest.mark.parametrize("seed", range(24))
def test_a_stream_holds_what_arms_encoder_would_put_there(seed):
    rng = np.random.default_rng(seed)
    outputs, depth = int(rng.integers(1, 100)), int(rng.integers(1, 2000 if seed % 3 == 0 else 70))
    terms, block, group = int(rng.integers(1, 4)), int(rng.choice([8, 16, 48])), int(rng.choice([4, 8]))
    weights = rng.integers(-127, 128, (outputs, terms, 1, depth)).astype(np.int16)
    stream = Stream(outputs, depth, depth, terms, block, group, is_part_kernel=bool(seed % 2))

    data = rng.integers(0, 256, stream.size).astype(np.uint8)
    for part in stream.padded_parts():
        data[part] = 0
    data[stream.end :] = 0xFF
    for term in range(terms):
        codes = (2 * np.abs(weights[:, term]) + (weights[:, term] < 0)).ravel()
        for source, target, rows, columns, length in stream.copies():
            row, column, byte = np.indices((rows.extent, columns.extent, length))
            places = target + term * stream.term_stride + row * rows.target + column * columns.target + byte
            data[places] = codes[source + row * rows.source + column * columns.source + byte]
    for segment in stream.segments:
        first = int(data[segment.data]) << 8 * FIRST_WEIGHT_BYTE + FIRST_WEIGHT_SHIFT
        header = (int.from_bytes(segment.header, "little") | first).to_bytes(10, "little")
        data[segment.start : segment.start + 10] = list(header)

    theirs, _ = mlw_codec.reorder_encode(8, group, weights, block, False, stream.is_part_kernel, 8, 8, 8)
    assert mlw_codec.decode(bytearray(data)) == mlw_codec.decode(theirs)


@pytest.mark.parametrize(
    ("zero_point", "lowest", "terms"), [(0, -127, 1), (0, -128, 2), (1, -127, 2), (-127, -128, 2), (-128, -128, 3)]
)
def test_the_fewest_terms_add_up_to_each_value(zero_point, lowest, terms):
    codes = np.array([list(table) for table in term_tables(zero_point, range(lowest, 128))])
    weights = np.where(codes & 1, -(codes >> 1), codes >> 1)
    assert len(codes) == terms and 1 not in codes  # a negative zero
    assert weights.sum(0)[lowest + 128 :].tolist() == [value - zero_point for value in range(lowest, 128)]


@pytest.mark.parametrize("seed", range(30))
def test_random_products_are_exact_and_faster(seed):
    rng = np.random.default_rng(seed)
    batch, rows, depth, columns = (int(rng.integers(*span)) for span in ((1, 4), (60, 130), (9, 90), (12, 70)))
    zero_points = [int(rng.choice([0, -128, 127, rng.integers(-128, 128)])) for _ in "ab"]
    out, lowest = [DType.INT8, DType.INT16, DType.INT32][seed % 3], int(rng.choice([-128, -127, 0]))
    graph = product(batch, rows, depth, columns, lowest, zero_points=zero_points, out=out)
    assert edited(exact(graph, NPUS[seed // 5])) == 1


@pytest.mark.parametrize("npu", [U55, "ethos-u55-32", "ethos-u65-512"])
@pytest.mark.parametrize(
    "shape",
    [(1, 33, 4100, 19), (2, 400, 64, 1), (1, 40, 24, 300), (1, 200, 3, 40)],
    ids=["several slices", "one column", "several passes", "shallow"],
)
def test_shapes_at_the_edges(npu, shape):
    assert edited(exact(product(*shape), npu, memory_mode="Shared_Sram")) == 1


@pytest.mark.parametrize("shape", [(1, 4, 4, 4), (1, 1, 64, 64), (3, 2, 40, 50)])
def test_a_product_that_would_not_gain_keeps_velas_commands(shape):
    ours, velas = (EthosUBackend(U55, runtime_weights=each).emit(product(*shape)) for each in (True, False))
    assert ours.payload.data == velas.payload.data and not ours.estimate.notes


def test_it_takes_a_twentieth_of_the_cycles_and_no_more_memory():
    ours, velas = (exact(product(1, 197, 64, 200), runtime_weights=each) for each in (True, False))
    assert (edited(ours), edited(velas)) == (1, 0) and ours.cycles == sum(layer.cycles for layer in ours.layers)
    assert 2 * 197 * 64 * 200 / 128 < ours.cycles < velas.cycles / 20  # two terms
    assert ours.scratch == velas.scratch and ours.flash < velas.flash / 4


def test_each_product_has_the_terms_that_its_own_factor_needs():
    graph = product(1, 100, 64, 64, lowest=-127, zero_points=(0, 0))
    graph.outputs.append(multiplied(graph, *graph.inputs, zero_points=(0, 0)))
    name_after_locations(graph)
    one, two = sorted(layer.cycles for layer in exact(graph).layers if layer.operator == OPERATOR)
    assert one < 0.7 * two


@pytest.mark.parametrize("npu", [U55, "ethos-u55-64"])
def test_a_table_outlasts_a_product(npu):
    graph, order = Graph(), np.random.default_rng(0).permutation(256) - 128
    x, table = graph.input("x", (1, 64, 64), DType.INT8), graph.const(order, DType.INT8)
    x = graph.add(Op.TABLE, x, table)
    graph.outputs.append(graph.add(Op.TABLE, multiplied(graph, x, x), table))
    assert edited(exact(graph, npu)) == 1


def test_the_simulator_needs_the_wait_before_the_convolution():
    payload = Payload.read(EthosUBackend(U55).emit(graph := product(1, 64, 32, 32)).payload.data)
    editor = StreamEditor(payload.commands)
    wait = [each.name for each in editor.operations].index("CONV") - 1
    assert editor.operations[wait].name == "KERNEL_WAIT"
    commands = editor.spliced([Splice(range(wait, wait + 1), [Instruction("DMA_WAIT")])])
    careless = Payload(commands, payload.weights, payload.scratch_size, payload.inputs, payload.outputs)
    with pytest.raises(MissingWaitError):
        Simulator(careless).run([np.zeros(value.shape, np.int8) for value in graph.inputs])
