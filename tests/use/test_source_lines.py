"""From an instruction or a TOSA operator to the user's line, and what a program keeps to itself."""

import pickle
import re
import runpy

import pytest
import torch

import exir_schema
import tosa_spec
import tosac

MODEL = """\
import torch
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 2, 3, padding=1)
    def forward(self, x):
        return self.conv(x)  # secret
class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
    def forward(self, x):
        y = self.block(x)
        y = y.sigmoid()
        y = y.topk(4).values
        return y * x
class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1, 2, 4, 4))
    def forward(self, x):
        def rising(x):
            return x.exp()
        def falling(x):
            return x.sin()
        y = torch.cond(x.sum() > 0, rising, falling, (x,))
        self.total.copy_(self.total.tanh())
        return y - self.total
"""
SAMPLES = torch.randn(8, 1, 2, 4, 4, generator=torch.Generator().manual_seed(0))
X = SAMPLES[0]


def model_in(folder, name="Mixed"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "net.py").write_text(MODEL)
    torch.manual_seed(0)
    return runpy.run_path(str(folder / "net.py"))[name]().eval()


def saved(compiled, folder):
    compiled.save(folder / "model.pte")
    return folder / "model.pte"


def names_of(plan):
    for each in (instruction.instr_args for instruction in plan.chains[0].instructions):
        is_kernel = isinstance(each, exir_schema.KernelCall)
        yield plan.operators[each.op_index].name.partition("::")[2] if is_kernel else type(each).__name__


def inspected(runtime, compiled, folder, x=X, method="forward"):
    """Each executed instruction's name, with the innermost line of each operator that the Inspector gives it."""
    from executorch.devtools import Inspector

    pte, record, dump = saved(compiled, folder), folder / "model.etrecord", folder / "model.etdump"
    compiled.save_etrecord(record, method)
    runtime.profile(pte, [x], dump, method)
    names = list(names_of(exir_schema.read_program(pte).method(method)))
    inspector = Inspector(etdump_path=str(dump), etrecord=str(record))
    events = [event for block in inspector.event_blocks for event in block.events]
    calls = [event for event in events if event.name in ("OPERATOR_CALL", "DELEGATE_CALL")]
    lines = [{int(re.findall(r'net.py", line (\d+)', t)[-1]) for t in each.stack_traces.values()} for each in calls]
    return [(names[each._instruction_id], found) for each, found in zip(calls, lines, strict=True)], calls


def test_the_inspector_names_the_lines_of_delegates_and_kernels(vulkan_runtime, tmp_path):
    compiled = tosac.compile(model_in(tmp_path), (X,), "vgf", SAMPLES, stack_traces=True)
    found, events = inspected(vulkan_runtime, compiled, tmp_path)
    assert [lines for name, lines in found if name == "DelegateCall"] == [{7, 14}, {16}]
    assert found[0] == ("quantize_per_tensor", {7}) and found[-1] == ("dequantize_per_tensor", {16})
    assert ("topk", {15}) in found and all(lines for _, lines in found)
    first = next(event for event in events if event.name == "DELEGATE_CALL")
    assert first.delegate_backend_name == "VgfBackend" and first.op_types == ["conv2d.default", "sigmoid.default"]
    assert "block.conv" in next(iter(first.module_hierarchy.values()))
    assert b"net.py:7" in compiled.partitions[0].payload.data


def test_the_inspector_follows_branches_in_any_method_of_a_copy(stock_runtime, tmp_path):
    methods = {"mix": (model_in(tmp_path), (X,)), "branch": (model_in(tmp_path, "Branching"), (X,))}
    compiled = pickle.loads(pickle.dumps(tosac.compile(methods, target="portable")))
    with pytest.raises(tosac.TosacError, match="name one of mix, branch"):
        compiled.save_etrecord(tmp_path / "model.etrecord")
    for x, taken in (X.abs(), ("exp", {23})), (-X.abs(), ("sin", {25})):
        found, _ = inspected(stock_runtime, compiled, tmp_path, x, "branch")
        kernels = [each for each in found if each[0] in ("sum", "exp", "sin", "tanh", "sub")]
        assert kernels == [("sum", {26}), taken, ("tanh", {27}), ("sub", {28})]


def test_stack_traces_have_a_kernels_whole_stack_and_a_delegates_lines(tmp_path):
    def frames(target):
        compiled = tosac.compile(model_in(tmp_path), (X,), target, stack_traces=True)
        plan = exir_schema.read_program(saved(compiled, tmp_path)).method("forward")
        return list(zip(names_of(plan), (each.items for each in plan.chains[0].stacktrace), strict=True))

    file = str(tmp_path / "net.py")
    assert dict(frames("portable"))["convolution"] == [
        exir_schema.Frame(file, 13, "forward", "y = self.block(x)"),
        exir_schema.Frame(file, 7, "forward", "return self.conv(x)  # secret"),
    ]
    lines = [(name, [frame.lineno for frame in items]) for name, items in frames("TOSA-1.0+FP")]
    assert lines == [("DelegateCall", [7, 14]), ("topk", [15]), ("DelegateCall", [16])]


@pytest.mark.parametrize("target", ["TOSA-1.0+INT", "ethos-u55-128"])
def test_by_default_only_the_tosa_files_name_lines_and_nothing_names_a_folder(tmp_path, target):
    programs = []
    for folder in tmp_path / "private", tmp_path / "torch" / "private":
        compiled = tosac.compile(model_in(folder), (X,), target, SAMPLES)
        programs.append(saved(compiled, folder).read_bytes())
    assert programs[0] == programs[1] and b"private" not in programs[0] and b"secret" not in programs[0]
    assert (b"net.py" in programs[0]) == target.startswith("TOSA")
    operators = tosa_spec.read_graph(compiled.partitions[0].tosa).operators
    sources = {operator.location.partition(" | ")[2] for operator in operators}
    assert sources == {"conv2d in block.conv (Conv2d) at net.py:7", "sigmoid at net.py:14"}
