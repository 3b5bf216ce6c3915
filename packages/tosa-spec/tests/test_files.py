import struct

import numpy as np
import pytest

from tosa_spec import DType, Graph, Interpreter, Op, TosaError, parse_graph, read_graph, write_graph
from tosa_spec.dtypes import TYPES_OF_1_1
from tosa_spec.files import decoder, schema
from tosa_spec.files.encoder import _Encoder, encode

CHAIN = "graph main(%x: int32[2]) { %c: int32[2] = const [1, 2] %a = add(%x, %c) %y = abs(%a) return %y }"


def edited(edit, text=CHAIN):
    """A file whose records `edit(root, main block)` has changed."""
    root = decoder.decode(write_graph(parse_graph(text)), schema.ROOT)._record
    edit(root, root["regions"][0]["blocks"][0])
    return encode(root)


def test_paths_and_buffers_open(sample, tmp_path):
    data = write_graph(sample)
    (tmp_path / "a.tosa").write_bytes(data)
    for source in (data, bytearray(data), memoryview(data), tmp_path / "a.tosa", str(tmp_path / "a.tosa")):
        assert write_graph(read_graph(source)) == data


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype is not DType.SHAPE and dtype not in TYPES_OF_1_1])
def test_constants_of_any_type_and_strides_survive(dtype):
    low, high = (0, 1) if dtype is DType.BOOL else (-2, 0.5) if dtype.is_float else dtype.bounds
    graph = Graph()
    graph.outputs = [graph.const(dtype.array([[low, high, 0], [1, low, low], [high, 1, 0]]).T, dtype)]
    (value,) = read_graph(write_graph(graph)).outputs
    assert (value.type, value.data.tolist()) == (graph.outputs[0].type, graph.outputs[0].data.tolist())


def test_equal_constants_are_stored_once_and_read_without_a_copy():
    graph = Graph()
    graph.outputs = [graph.const(np.arange(1000, dtype=np.int32)) for _ in range(3)]
    data = write_graph(graph)
    assert len(data) < 5000
    assert np.shares_memory(read_graph(data).outputs[0].data, np.frombuffer(data, np.uint8))


def test_names_are_made_unique_and_unique_ones_kept():
    graph = Graph()
    x = graph.input("x", [1], DType.INT32)
    graph.outputs = [graph.add(Op.ABS, x, name=name) for name in ("x", "", "x_0", "abs_1", "größe")]
    names = [value.name for value in read_graph(write_graph(graph)).outputs]
    assert names[2:] == ["x_0", "abs_1", "größe"]
    assert len({"x", *names}) == 6


def test_a_dangling_value_is_not_written(sample):
    del sample.operators[0]
    with pytest.raises(TosaError, match=r"sums.* is used before"):
        write_graph(sample)


@pytest.mark.parametrize(
    "edit",
    [
        lambda root, block: block["operators"].reverse(),
        lambda root, block: block["operators"].pop(0),
        lambda root, block: root["version"].update(minor=1, draft=1),
        lambda root, block: root["regions"][0].update(name="region"),
        lambda root, block: block["tensors"][1].update(data=np.pad(block["tensors"][1]["data"], (0, 8))),
    ],
    ids=["any order", "no CONST", "1.1 draft", "region name", "padded data"],
)
def test_other_writers_habits_are_accepted(edit):
    assert Interpreter(read_graph(edited(edit))).run([[-5, 5]])[0].tolist() == [4, 7]


def test_data_after_the_flatbuffer_is_found():
    data = edited(lambda _, block: block["tensors"][1].update(data=np.empty(0, np.uint8), offset=4096, size=8))
    graph = read_graph(data.ljust(4096, b"\0") + struct.pack("<2i", 3, 4))
    assert graph.operators[0].inputs[1].data.tolist() == [3, 4]
    with pytest.raises(TosaError, match="takes 8 bytes, but has 0"):
        read_graph(data)


def shape(*sizes):
    return lambda _, block: block["tensors"][1].update(shape=np.array(sizes, "<i4"))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda root, block: root["version"].update(major=0, minor=80), "for TOSA 0.80"),
        (lambda root, block: root["regions"].clear(), "no graph named 'main'"),
        (lambda root, block: block["operators"][1].update(op=200), "number 200 is no Op of TOSA 1.0, or of the draft"),
        (lambda root, block: block["operators"][1].update(op=90), "MOD_SHAPE is of TOSA 1.1, but the file says"),
        (lambda root, block: block["tensors"][0].update(type=17), "INT64 is of TOSA 1.1, but the file says"),
        (lambda root, block: block["tensors"][0].update(type=267), "no block-scaled type"),
        (lambda root, block: block["tensors"][0].update(scale_type=16, block_shape=32), "no block-scaled type"),
        (lambda root, block: block["tensors"][0].update(type=11, scale_type=16, block_shape=16), "for blocks of 16"),
        (lambda root, block: root.update(compatibility={"features": 10}), "needs features .* the bits 0x8"),
        (
            lambda root, block: root.update(compatibility={"min_reader_version": {"major": 2027, "minor": 2}}),
            "needs a reader of tosa-tools 2027.2",
        ),
        (lambda root, block: block["tensors"][0].update(type=19), "number 19 is no DType"),
        (lambda root, block: block["tensors"][0].update(is_unranked=1), "has no rank"),
        (lambda root, block: block["tensors"].pop(), "'y' is not declared"),
        (lambda root, block: block["inputs"].clear(), "'x' is used, but nothing defines it"),
        (lambda root, block: block["operators"].append(block["operators"][2]), "'y' is defined twice"),
        (lambda root, block: block["operators"][1].update(inputs=["y", "c"]), "form a cycle"),
        (shape(2**30), "takes 4294967296 bytes, but has 8"),
        (shape(2**30, 2**30), "exceeds the limit"),
        (shape(-2), "negative dimension"),
        (shape(-1), "a constant must have a static shape"),
        (shape(*[1] * 100), "rank 100 exceeds"),
    ],
)
def test_malformed_files_are_explained(edit, message):
    with pytest.raises(TosaError, match=message):
        read_graph(edited(edit))


@pytest.mark.parametrize("place", ["root", "tensor", "operator", "attribute"])
def test_a_field_of_a_later_draft_is_refused(place, monkeypatch):
    table = {
        "root": schema.ROOT,
        "tensor": schema._TENSOR,
        "operator": schema._OPERATOR,
        "attribute": schema._ATTRIBUTES[Op.ABS.value],
    }[place]

    def add_field(root, block):
        operator = block["operators"][2]
        record = {"root": root, "tensor": block["tensors"][0], "operator": operator, "attribute": operator["attribute"]}
        monkeypatch.setitem(table, "later", schema._UINT)
        record[place]["later"] = 1

    data = edited(add_field)
    monkeypatch.undo()
    with pytest.raises(TosaError, match=r"unknown field .* newer than the draft of TOSA 1\.1 in tosa-tools 2026\.11"):
        read_graph(data)


def test_a_recursive_file_is_refused():
    text = "graph a() { return } graph main(%c: bool[]) { cond_if(%c, then_graph=a, else_graph=a) return }"
    with pytest.raises(TosaError, match="recursive"):
        read_graph(edited(lambda _, block: block["operators"][0]["attribute"].update(then_graph="main"), text))


def test_a_file_that_shares_its_tables_cannot_explode(monkeypatch):
    table, offsets = _Encoder.table, {}

    def shared(encoder, kind, record):
        if id(record) not in offsets:
            offsets[id(record)] = table(encoder, kind, record)
        return offsets[id(record)]

    def multiply(root, block):
        block["operators"] *= 300
        root["regions"][0]["blocks"] *= 1000
        root["regions"] *= 1000
        monkeypatch.setattr(_Encoder, "table", shared)

    with pytest.raises(TosaError, match="far more than it holds"):
        read_graph(edited(multiply))
