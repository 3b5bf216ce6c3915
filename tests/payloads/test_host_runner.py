"""The host runner on delegates, on saved files, on ExecuTorch's own files, and on bad input."""

import operator

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_structure

import exir_schema
from arm_passes.host import call_delegate, dequantize_per_tensor, legalize_for_host, quantize_per_tensor
from arm_passes.program import Program, add_call, meta_tensor, new_module
from tosa_opt import DIGEST_KEY, Payload, tosa_digest
from tosa_spec import DType, Graph, Op, write_graph
from tosac.build import Body, link_methods
from tosac.errors import TosacError
from tosac.runtime import HostRunner, graph_files, load_runners
from tosac_tests.host import program_of, pte_of

aten = torch.ops.aten
X = torch.linspace(-8, 8, 6).reshape(2, 3)


def clamp_tosa(low, high, dtype=DType.INT8):
    graph = Graph()
    graph.outputs.append(graph.add(Op.CLAMP, graph.input("x", (1, 6), dtype), min_val=low, max_val=high))
    return write_graph(graph)


def delegated(payloads, order):
    """Quantizes by 0.5, calls the delegates in `order`, and returns each result dequantized."""
    module = new_module()
    graph, outputs = module.graph, []
    x = graph.placeholder("x")
    x.meta["val"] = X.to("meta")
    encoding = 0.5, 0, -128, 127, torch.int8
    quantized = add_call(graph, quantize_per_tensor, x, *encoding, like=x)
    for index in order:
        call = graph.call_function(call_delegate, (index, quantized))
        call.meta["val"] = [meta_tensor(X.shape, torch.int8)]
        result = add_call(graph, operator.getitem, call, 0, like=x)
        outputs.append(add_call(graph, dequantize_per_tensor, result, *encoding, like=x))
    graph.output(outputs)
    program = Program(module, [], ["x"], tree_structure(((X,), {})), tree_structure(outputs))
    legalize_for_host(program)
    return link_methods({"forward": Body(program, payloads)}, {})


TOSAS = [clamp_tosa(0, 127), clamp_tosa(-4, 4)]
EXPECTED = [(2 * X).round().clamp(*bounds) / 2 for bounds in [(-4, 4), (0, 127)]]


@pytest.fixture
def saved(tmp_path):
    """An Ethos-U program of two delegates, called in reverse order, with its graphs beside it."""
    payloads = [Payload("EthosUBackend", b"odd" * (i + 1), {DIGEST_KEY: tosa_digest(t)}) for i, t in enumerate(TOSAS)]
    exir_schema.write_program(delegated(payloads, [1, 0]), tmp_path / "model.pte")
    for name, data in graph_files(TOSAS).items():
        (tmp_path / name).write_bytes(data)
    return tmp_path / "model.pte"


def test_tosa_delegates_carry_their_own_graphs():
    program = delegated([Payload("TOSABackend", tosa, {}) for tosa in TOSAS], [1, 0])
    torch.testing.assert_close(HostRunner(program).run([X]), EXPECTED)


def test_payloads_keep_their_order_and_are_aligned(saved):
    data = saved.read_bytes()
    program = exir_schema.read_program(data)
    views = [np.frombuffer(program.delegate_data(each), np.uint8) for each in program.method().delegates]
    assert [view.tobytes() for view in views] == [b"odd", b"oddodd"]
    assert [(view.ctypes.data - np.frombuffer(data, np.uint8).ctypes.data) % 16 for view in views] == [0, 0]


def test_saved_graphs_are_matched_by_content(saved):
    folder = saved.parent
    (folder / "delegate_0.tosa").rename(folder / "renamed.tosa")
    (folder / "delegate_0.tosa").write_bytes(clamp_tosa(1, 2))
    runner = load_runners(saved, [], folder)["forward"]
    assert [(port.name, port.shape, port.dtype) for port in runner.inputs] == [("x", (2, 3), torch.float32)]
    torch.testing.assert_close(runner.run([X]), EXPECTED)


def test_graphs_of_another_program_are_refused(saved):
    (saved.parent / "delegate_1.tosa").write_bytes(clamp_tosa(-4, 5))
    with pytest.raises(TosacError, match=r"Delegate 1 .* not compiled from any .tosa file"):
        load_runners(saved, [], saved.parent)


def test_missing_and_damaged_files_are_named(saved):
    with pytest.raises(TosacError, match=r"An Ethos-U delegate of .*model\.pte cannot run: the payload ends"):
        load_runners(saved, [])
    vgf = delegated([Payload("VgfBackend", b"odd", {DIGEST_KEY: tosa_digest(TOSAS[0])})], [0])
    exir_schema.write_program(vgf, saved.parent / "vgf.pte")
    with pytest.raises(TosacError, match="--dump-tosa"):
        load_runners(saved.parent / "vgf.pte", [])
    with pytest.raises(TosacError, match="VgfBackend"):
        HostRunner(vgf)
    with pytest.raises(TosacError, match="nowhere"):
        load_runners(saved, [], saved.parent / "nowhere")
    with pytest.raises(TosacError, match=r"absent\.pte"):
        load_runners(saved.parent / "absent.pte", [])
    saved.write_bytes(saved.read_bytes()[:200])
    with pytest.raises(TosacError, match=r"model\.pte"):
        load_runners(saved, [], saved.parent)


def test_a_graph_with_other_types_than_its_call_is_refused():
    program = delegated([Payload("TOSABackend", clamp_tosa(0, 9, DType.INT16), {})], [0])
    with pytest.raises(TosacError, match=r"int8\[2, 3\] where its graph has INT16"):
        HostRunner(program).run([X])


@pytest.fixture
def lookup():
    """A program that takes a table and an index into it."""
    return exir_schema.read_program(pte_of(program_of([(aten.index_select.default, (X, 1, torch.tensor([2])), {})])[0]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([X], "takes 2 inputs, but 1"),
        ([X.t(), torch.tensor([0])], r"x0 is float32\[3, 2\], but the program takes float32\[2, 3\]"),
        ([X, torch.tensor([0.0])], r"x1 is float32\[1\], but the program takes int64"),
        ([X, torch.tensor([3])], "failed on these inputs.*index"),
    ],
)
def test_bad_inputs_are_explained_and_leave_the_runner_usable(lookup, inputs, message):
    runner = HostRunner(lookup)
    with pytest.raises(TosacError, match=message):
        runner.run(inputs)
    assert torch.equal(runner.run([X, torch.tensor([1])])[0], X[:, 1:2])


@pytest.mark.parametrize("name", ["aten::from_file", "aten::__class__", "prims::add", "os::system"])
def test_only_stock_kernels_are_called(lookup, name):
    lookup.method().operators[0].name = name
    with pytest.raises(TosacError, match=name):
        HostRunner(lookup)


def test_a_result_of_another_shape_than_planned_is_an_error(lookup):
    plan = lookup.method()
    plan.values[plan.outputs[0]].val.sizes = [1, 2]
    with pytest.raises(TosacError, match=r"gives the shape \[2, 1\]"):
        HostRunner(lookup).run([X, torch.tensor([1])])


def test_bfloat16_goes_in_and_out():
    x = X.bfloat16()
    casts = [(aten._to_copy.default, (x,), {"dtype": X.dtype}), (aten._to_copy.default, (X,), {"dtype": x.dtype})]
    program, inputs = program_of(casts)
    torch.testing.assert_close(HostRunner(link_methods({"forward": Body(program, [])}, {})).run(inputs), [x.float(), x])


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
        self.head = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 3))
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x, gain):
        first, second = self.stem(x).split(8, dim=1)
        scores = self.head(first * second + torch.ones_like(first)) * gain
        self.total.add_(scores.sum(0))
        return scores + self.total, scores.argmax(1).int()


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Streaming().eval().requires_grad_(False)


def test_executorchs_own_file_with_state_and_external_weights(model, tmp_path):
    from executorch.exir import ExecutorchBackendConfig, to_edge

    x = torch.randn(2, 2, 6, 6)
    stock = to_edge(torch.export.export(model, (x, 3))).to_executorch(ExecutorchBackendConfig(external_constants=True))
    (tmp_path / "model.pte").write_bytes(stock.buffer)
    stock.write_tensor_data_to_file(tmp_path)
    with pytest.raises(TosacError, match="--data"):
        load_runners(tmp_path / "model.pte", [])
    runner = load_runners(tmp_path / "model.pte", [], data=next(tmp_path.glob("*.ptd")))["forward"]
    expected = [list(model(x, 3)) for _ in range(2)]
    torch.testing.assert_close([runner.run([x]) for _ in range(2)], expected)
    runner.reset()
    torch.testing.assert_close(runner.run([x]), expected[0])


def test_executorchs_own_file_with_a_dynamic_batch(model):
    from executorch.exir import to_edge

    shapes = ({0: torch.export.Dim("batch", max=4)},)
    exported = torch.export.export(model.head, (torch.randn(3, 8),), dynamic_shapes=shapes)
    runner = HostRunner(exir_schema.read_program(to_edge(exported).to_executorch().buffer))
    for x in (torch.randn(4, 8), torch.randn(2, 8)):
        torch.testing.assert_close(runner.run([x]), [model.head(x)])
    with pytest.raises(TosacError, match=r"at most float32\[4, 8\]"):
        runner.run([torch.randn(5, 8)])


def test_executorchs_own_tosa_delegate(model):
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
    from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
    from executorch.exir import to_edge_transform_and_lower

    layer, x = model.stem[0], torch.randn(1, 2, 6, 5)
    partitioner = TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP"))
    stock = to_edge_transform_and_lower(torch.export.export(layer, (x,)), partitioner=[partitioner]).to_executorch()
    program = exir_schema.read_program(stock.buffer)
    assert [delegate.id for delegate in program.method().delegates] == ["TOSABackend"]
    torch.testing.assert_close(HostRunner(program).run([x]), [layer(x)])
