"""exir-schema against ExecuTorch's exporter, schema files, deserializer and kernel registry."""

import re
from enum import IntEnum
from importlib.metadata import distribution

import numpy as np
import pytest
import torch
from torch import nn

import exir_schema as ex
from exir_schema import fields, ptd

EXECUTORCH = distribution("executorch").locate_file("executorch")
CALLS = [[np.random.default_rng(seed).normal(mean, 1, (3, 4)).astype("f")] for seed, mean in enumerate((2, -2, 0))]

pytestmark = pytest.mark.filterwarnings("ignore:Mutation on a buffer")


class Mixed(nn.Module):
    """A branch, state, several results, list arguments and an infinite scalar."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.arange(12.0).reshape(3, 4))

    def forward(self, x):
        self.total.add_(x)
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        left, right = x.split(2, 1)
        return self.total * chosen, *x.max(1), torch.cat([right, left]).clamp(max=float("inf"))


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """The folder of files from ExecuTorch's exporter."""
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    folder = tmp_path_factory.mktemp("exports")
    torch.manual_seed(0)
    example = (torch.from_numpy(CALLS[0][0]),)
    plain = torch.export.export(nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.Linear(5, 2)).eval(), example)
    methods = {"forward": torch.export.export(Mixed(), example), "other": plain}
    edges = {
        "plain": (to_edge(plain), {"emit_stacktrace": True}),
        "external": (to_edge(plain), {"external_constants": True}),
        "methods": (to_edge(methods), {"passes": [InitializedMutableBufferPass(["total"])]}),
        "xnnpack": (to_edge_transform_and_lower(plain, partitioner=[XnnpackPartitioner()]), {}),
    }
    for name, (edge, config) in edges.items():
        program = edge.to_executorch(ExecutorchBackendConfig(**config))
        (folder / f"{name}.pte").write_bytes(program.buffer)
        program.write_tensor_data_to_file(folder)
    return folder


def assert_same(ours, theirs):
    assert len(theirs) == len(CALLS)
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(
    ("name", "method"), [("plain", "forward"), ("methods", "forward"), ("methods", "other"), ("xnnpack", "forward")]
)
def test_a_rewritten_export_gives_the_same_results(exports, stock_runtime, name, method):
    path = exports / f"{name}.pte"
    assert ex.verify_file(path) == []
    ours = ex.serialize_program(ex.program_from_json(ex.program_to_json(ex.read_program(path))))
    assert_same(stock_runtime.run(ours, CALLS, method), stock_runtime.run(path, CALLS, method))


def test_external_weights(exports, stock_runtime, tmp_path):
    (weights,) = exports.glob("*.ptd")
    expected = stock_runtime.run(exports / "external.pte", CALLS, external=weights)
    program, entries = ex.read_program(exports / "external.pte"), ex.read_external_data(weights)
    ex.write_external_data(entries, tmp_path / "same.ptd")
    assert_same(stock_runtime.run(ex.serialize_program(program), CALLS, external=tmp_path / "same.ptd"), expected)

    ex.embed_external_data(program, entries)
    assert_same(stock_runtime.run(ex.serialize_program(program), CALLS), expected)

    program = ex.read_program(exports / "plain.pte")
    ex.write_external_data(ex.extract_external_data(program), tmp_path / "moved.ptd")
    assert_same(stock_runtime.run(ex.serialize_program(program), CALLS, external=tmp_path / "moved.ptd"), expected)


def test_an_edited_weight_reaches_the_runtime(exports, stock_runtime):
    program = ex.read_program(exports / "plain.pte")
    weight, bias = (next(t for t in program.tensors() if t.has_data and t.sizes == sizes) for sizes in ([2, 5], [2]))
    program.set_tensor_data(weight, bytes(weight.nbytes))
    program.set_tensor_data(bias, np.float32([7, 8]).data)
    assert_same(stock_runtime.run(ex.serialize_program(program), CALLS), [[np.float32([[7, 8]] * 3)]] * 3)


def test_executorchs_own_reader_takes_our_file(exports):
    from executorch.exir._serialize._program import deserialize_pte_binary

    data = (exports / "methods.pte").read_bytes()
    ours, theirs = map(deserialize_pte_binary, (ex.serialize_program(ex.read_program(data)), data))
    assert [plan.chains for plan in ours.program.execution_plan] == [p.chains for p in theirs.program.execution_plan]
    assert ours.mutable_data == theirs.mutable_data


WIRE_CODES = {"byte": "b", "ubyte": "B", "uint8": "B", "int": "i", "int32": "i", "uint": "I", "uint32": "I"}
WIRE_CODES |= {"long": "q", "int64": "q", "uint64": "Q", "bool": "?", "double": "d"}


def spelled(kind):
    match kind:
        case fields.Scalar(packer, python_type):
            return python_type.__name__ if issubclass(python_type, IntEnum) else packer.format[1]
        case fields.Scalars(element):
            return f"[{spelled(element)}]"
        case fields.Tables(cls):
            return f"[{cls.__name__}]"
        case fields.Table(cls):
            return cls.__name__
        case fields.OneOf(members):
            return [member.__name__ for member in members]
    return "string" if isinstance(kind, fields.Text) else "[B]"


@pytest.mark.parametrize(
    ("path", "module"),
    [
        ("schema/program.fbs", ex),
        ("schema/scalar_type.fbs", ex),
        ("extension/flat_tensor/serialize/flat_tensor.fbs", ptd),
    ],
)
def test_the_dataclasses_are_the_schema(path, module):
    text = re.sub(r"//.*|executorch_flatbuffer\.", "", (EXECUTORCH / path).read_text())
    declarations = re.findall(r"(table|enum|union) (\w+)[^{]*\{([^}]*)\}", text)
    unions = {name: re.findall(r"\w+", body) for kind, name, body in declarations if kind == "union"}
    assert declarations
    for kind, name, body in declarations:
        if kind == "enum":
            members = {member: int(number) for member, number in re.findall(r"(\w+) = (\d+)", body)}
            assert members.items() <= getattr(module, name).__members__.items()
        elif kind == "table":
            expected = [
                (field, unions.get(declared) or re.sub(r"\w+", lambda word: WIRE_CODES.get(word[0], word[0]), declared))
                for field, declared in re.findall(r"(\w+): *([\w\[\]]+)[^;]*;", body)
            ]
            stored = fields.definition_of(getattr(module, name)).stored
            assert [(field.name, spelled(field.kind)) for _, field in stored] == expected


def argument_type(argument):
    text = re.sub(r"Optional\[(\w+)\]", r"\1?", str(argument.type))
    text = re.sub(r"List\[([\w?]+)\]", r"\1[]", text)
    text = re.sub(r"Optional\[(.*)\]", r"\1?", text).replace("number", "Scalar")
    return text + "!" * bool(argument.alias_info and argument.alias_info.is_write)


def test_the_kernel_list_is_the_runtimes(stock_runtime):
    # These define the operators that are not ATen's.
    import executorch.exir.passes
    import executorch.kernels.quantized  # noqa: F401

    assert set(ex.STOCK_KERNELS) == stock_runtime.kernels()
    for name, signature in ex.STOCK_KERNELS.items():
        namespace, operator, overload = re.fullmatch(r"(\w+)::(\w+)\.?(\w*)", name).groups()
        if namespace != "executorch_prim":  # Several of these exist only in the runtime.
            schema = getattr(getattr(getattr(torch.ops, namespace), operator), overload or "default")._schema
            result = argument_type(schema.returns[0]).rstrip("!") if len(schema.returns) == 1 else "Tensor[]"
            assert signature == (*map(argument_type, schema.arguments), result), name
