import json
import subprocess
import sys

import numpy as np
import pytest

import exir_schema as ex
import tosa_spec
from ethosu_backend.packing import pack_blocks, pack_ports
from ethosu_sim import Port
from tosa_spec import DType, Op
from tosac.errors import TosacError
from tosac.inspection import inspect_file

PORTS = pack_ports([Port((1, 1, 1, 1, 1, 4), 4, 32, 1)])
BLOCKS = {"vela_bin_stream": b"", "cmd_data": b"COP1", "weight_data": bytes(40), "scratch_size": b"\0\1\0\0"}
BLOCKS |= {"inputs": PORTS, "outputs": PORTS, "vela_end_stream": b""}


@pytest.fixture
def tosa():
    graph = tosa_spec.Graph()
    graph.outputs = [graph.add(Op.ADD, graph.input("x", [4], DType.INT32), graph.const(np.int32([1, 2, 3, 4])))]
    return tosa_spec.write_graph(graph)


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "any name").write_bytes(data)
        return tmp_path / "any name"

    return save


def delegating(backend, payload, name="forward", spec=b"TOSA-1.0+INT", args=(0, 1)):
    program = ex.Program()
    tensors = [ex.Tensor.contiguous(ex.ScalarType.INT, [4], ex.AllocationDetails.at(1, at)) for at in (0, 16)]
    plan = ex.ExecutionPlan(name, None, list(map(ex.EValue, tensors)), [0], [1], non_const_buffer_sizes=[0, 32])
    plan.chains = [ex.Chain(instructions=[ex.Instruction(ex.DelegateCall(0, list(args)))])]
    plan.operators = [ex.Operator("mine::fused", "out")]
    specs = [ex.CompileSpec("tosa_spec", spec)]
    plan.delegates = [ex.BackendDelegate(backend, program.add_delegate_data(payload), specs)]
    program.execution_plan = [plan]
    return ex.serialize_program(program, verify=False)


def test_a_program_with_an_ethos_u_payload(saved):
    path = saved(delegating("EthosUBackend", pack_blocks(BLOCKS)))
    inspection = inspect_file(path)
    document = json.loads(json.dumps(inspection.to_dict()))
    assert (document["kind"], document["findings"]) == (".pte", [])
    assert sum(document["spending"].values()) == path.stat().st_size
    (method,) = document["methods"]
    assert (method["inputs"][0]["type"], method["inputs"][0]["shape"], method["arenas"]) == ("int32", [4], [32])
    payload = method["delegates"][0]["ethos_u"]
    assert payload["blocks"] == {name: len(data) for name, data in BLOCKS.items()}
    assert (payload["scratch"], payload["outputs"][0]["offset"]) == (256, 32)
    for text in ("0: delegate 0 EthosUBackend(%0, %1)", "40  weight_data", "mine::fused.out (needs a kernel library"):
        assert text in str(inspection)


@pytest.mark.parametrize(
    ("payload", "args", "finding"),
    [
        (pack_blocks(BLOCKS)[:-50], (0, 1), "ends in the middle of a block"),
        (pack_blocks({"cmd_data": b""}), (0, 1), "lacks the blocks vela_bin_stream"),
        (pack_blocks(BLOCKS), (0, 9), "value 9 does not exist"),
    ],
    ids=range(3),
)
def test_a_fault_is_a_finding(saved, payload, args, finding):
    inspection = inspect_file(saved(delegating("EthosUBackend", payload, args=args)))
    assert len(inspection.findings) == 1
    assert finding in str(inspection)


def test_a_tosa_payload_is_judged_by_its_compile_spec(saved, tosa):
    assert inspect_file(saved(delegating("TOSABackend", tosa))).findings == []
    for payload, spec, finding in (
        (tosa[:50], b"TOSA-1.0+INT", "delegate 0"),
        (tosa, b"\xff", "not a TOSA specification"),
    ):
        assert finding in "".join(inspect_file(saved(delegating("TOSABackend", payload, spec=spec))).findings)


def test_a_graph(saved, tosa):
    inspection = inspect_file(saved(tosa))
    document = json.loads(json.dumps(inspection.to_dict()))
    assert (document["operators"], document["findings"]) == ({"ADD": 1}, [])
    assert document["spending"] == {"constants": 16, "tables": len(tosa) - 16}
    assert [(port["name"], port["shape"]) for port in document["inputs"]] == [("x", [4])]
    assert "ADD" in "".join(document["disassembly"]).upper()


def test_external_data(tmp_path):
    layout = ex.TensorLayout(ex.ScalarType.HALF, [2, 3], [0, 1])
    ex.write_external_data({"w": ex.ExternalData(bytes(12), layout), "b": ex.ExternalData(b"abc")}, tmp_path / "w")
    inspection = inspect_file(tmp_path / "w")
    assert json.loads(json.dumps(inspection.to_dict()))["spending"]["data"] == 15
    assert "  w: float16[2, 3], 12 bytes\n  b: blob, 3 bytes\n" in str(inspection)


def test_a_name_cannot_steer_the_terminal(saved):
    assert "Method größe\\x1b[2J\\nFindings\n" in str(
        inspect_file(saved(delegating("X", b"", "größe\x1b[2J\nFindings")))
    )


def test_a_file_that_cannot_be_read(saved, tosa, tmp_path):
    for data, message in (
        (b"", "is not a .pte, .ptd or .tosa file"),
        (delegating("X", b"payload")[:-1], "cut short"),
        (tosa[:60], "cannot be read as TOSA"),
    ):
        with pytest.raises(TosacError, match=f"any name.*{message}"):
            inspect_file(saved(data))
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(TosacError, match="Cannot read"):
            inspect_file(path)


def test_torch_is_not_imported():
    code = "import sys, tosac.inspection, tosac.emulation; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_graph_with_unknown_axes(saved):
    text = "graph main(%x: int32[?,4]) { %n = dim(%x, axis=0) %y = abs(%x) return %y }"
    inspection = inspect_file(saved(tosa_spec.write_graph(tosa_spec.parse_graph(text))))
    assert (inspection.findings, inspection.version, inspection.operators) == ([], "1.1", {"ABS": 1, "DIM": 1})
    for shown in ("x: int32[-1, 4]", "16 bytes, where each unknown axis (-1) has size 1", "%y: int32[?,4] = abs"):
        assert shown in str(inspection)
