"""Firmware with both runtimes, built by Arm's GCC and run in QEMU."""

import json
import re
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import exir_firmware
import tosac
from exir_firmware import SimulatedNpu
from tosac import TosacError
from tosac.cli import main
from tosac.emulation import FirmwareError, virtual_board
from tosac_tests import dynamic_models
from tosac_tests.generative import CachedAttention
from tosac_tests.host_firmware import STRICT, uses_board
from tosac_tests.judging import U55, U85, as_stored, net
from tosac_tests.outside import unpacked
from tosac_tests.workspace import RELEASED_FIRMWARE

pytestmark = [
    pytest.mark.filterwarnings("ignore::tosac.AccuracyWarning"),
    pytest.mark.skipif(not uses_board(), reason="needs Arm's GCC, QEMU and CMake"),
]
RUNTIMES = ["none", "executorch"]


def spotter():
    def block(inputs, kernel, **options):
        return nn.Sequential(nn.Conv2d(inputs, 32, kernel, **options), nn.BatchNorm2d(32), nn.ReLU())

    layers = block(1, (10, 4), stride=2, padding=(5, 1)), block(32, 3, padding=1, groups=32), block(32, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 12)).eval()


def remembering():
    def body(m, x):
        m.hidden.copy_((m.layer(m.hidden) + x).tanh())
        return m.hidden * 2

    return net(body, layer=nn.Linear(16, 16), hidden=torch.rand(4, 16))


def around(middle):
    return net(lambda m, x: m.last(m.host(m.first(x))), first=nn.Linear(16, 16), host=middle, last=nn.Linear(16, 4))


def ranking():
    return net(lambda m, x: m.layer(x).topk(3), layer=nn.Linear(16, 600))


FEATURES, ROWS, IN_FLOAT = (1, 1, 49, 10), (4, 16), {"overrides": {"host": "float"}}
MODELS = {
    "int8": (spotter, FEATURES, {"io": "int8"}),
    "float": (spotter, FEATURES, {}),
    "state": (remembering, ROWS, {}),
    "two_delegates": (lambda: around(net(lambda m, x: x * x[:1])), ROWS, IN_FLOAT),
    "cached": (spotter, FEATURES, {"memory_mode": "Dedicated_Sram_384KB"}),
    "attention": (lambda: net(lambda m, x: (m.q(x) @ x.mT).softmax(2) @ x, q=nn.Linear(16, 16)), (1, 40, 16), {}),
    "topk": (ranking, (1, 16), {}),
    "inexact": (lambda: around(net(lambda m, x: x.exp().sqrt())), ROWS, IN_FLOAT),
    "in_c": (lambda: around(net(lambda m, x: x.exp().sin())), ROWS, IN_FLOAT),
}


@cache
def scenario(name, target):
    """The compiled model, and calls that calibration did not see."""
    torch.manual_seed(0)
    if name == "two_methods":
        model = CachedAttention().eval()
        compiled = tosac.compile(model.methods(), target=target, calibration=model.sequence())
        return compiled, [*model.sequence(2), *model.sequence(1)]
    if name == "shared_weights":
        layer, inputs = nn.Linear(192, 256).eval(), {"short": torch.randn(64, 192), "long": torch.randn(128, 192)}
        methods = {method: (layer, (x,)) for method, x in inputs.items()}
        compiled = tosac.compile(methods, target=target, calibration=list(inputs.items()), memory_mode="Sram_Only")
        assert compiled.report.memory.shared_weights > 40_000
        return compiled, [(method, [torch.randn_like(x)]) for method, x in inputs.items()]
    if name == "dynamic":
        model = dynamic_models.MODELS["join"]
        compiled = tosac.compile(model.exported, target=target, calibration=model.samples([6, 12, 24]), dynamic=True)
        return compiled, [("forward", sample) for sample in model.samples([32, 2, 9, 8, 17], seed=1)]
    make, shape, options = MODELS[name]
    compiled = tosac.compile(make(), (torch.randn(shape),), target, [torch.randn(shape) for _ in range(4)], **options)
    first, second = (("forward", [as_stored(torch.randn(shape), compiled.report.inputs[0], False)]) for _ in range(2))
    return compiled, [first, second, ("reset", ()), second]


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """The options of a build for each runtime. One build folder saves compiling the stock runtime again."""

    @cache
    def for_runtime(runtime):
        folder = tmp_path_factory.mktemp(runtime)
        if runtime == "none":
            return {"build": folder}
        flatc = Path(sysconfig.get_path("platlib"), "bin", "flatc")  # Arm's tosa-tools ships it, with its headers
        return {"build": folder / "build", "executorch": unpacked("executorch", folder), "flatc": flatc}

    return for_runtime


def saved(tmp_path, runtime, name="int8", target=U55):
    scenario(name, target)[0].save_firmware(tmp_path / "kws", runtime)
    return tmp_path / "kws"


def assert_self_test_fails(board, error, message):
    with pytest.raises(error, match=message):
        board.self_test()


CASES = [
    *(
        (runtime, name, target)
        for runtime in RUNTIMES
        for name in ("int8", "float", "state", "two_methods", "two_delegates")
        for target in (U55, U85)
    ),
    *((runtime, name, U85) for runtime in RUNTIMES for name in ("cached", "shared_weights")),
    *((runtime, name, U55) for runtime in RUNTIMES for name in ("attention", "dynamic")),
    *(("executorch", "topk", target) for target in (U55, U85)),
    *(("none", "int8", f"cortex-{core}") for core in ("m0plus", "m3", "m4", "m7", "m33", "m55", "m85")),
    *(("none", name, "cortex-m4") for name in ("float", "state", "two_methods")),
    *(("executorch", name, "cortex-m55") for name in ("int8", "two_methods")),
]


@pytest.mark.parametrize(("runtime", "name", "target"), CASES)
def test_firmware_gives_the_bits_of_run_in_the_ram_that_it_states(runtime, name, target, tools, tmp_path):
    (compiled, calls), folder = scenario(name, target), saved(tmp_path, runtime, name, target)
    assert name != "two_delegates" or len(compiled.partitions) == 2
    assert name != "attention" or compiled.report.speed.notes  # its weights are made at run time
    compiled.reset()
    with virtual_board(folder, **tools(runtime)) as board:
        assert board.self_test().keys() == compiled.methods.keys()
        for method, inputs in calls:
            if method == "reset":
                compiled.reset(), board.reset()
                continue
            wanted, got = tree_leaves(compiled.methods[method](*inputs)), board.run(inputs, method).outputs
            assert all(np.array_equal(a.numpy(), b) for a, b in zip(wanted, got, strict=True))
        assert board.firmware.ram == board.sizes.ram + board.heap
        assert (board.firmware.ram == compiled.report.memory.ram) == (runtime == "executorch")
        if runtime == "executorch":
            room = int(re.search(r"#define KWS_METHOD_ALLOCATOR_SIZE (\d+)", (folder / "kws.cpp").read_text())[1])
            assert 0 <= room - board.method_allocator_used() <= 32 + room // 20


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_firmware_refuses_sizes_that_the_export_does_not_take_and_goes_on(runtime, tools, tmp_path):
    compiled, ((_, good), *_) = scenario("dynamic", U55)
    with virtual_board(saved(tmp_path, runtime, "dynamic"), **tools(runtime)) as board:
        board.init()
        for shapes in [(1, 4, 1)] * 2, [(1, 3, 8)] * 2, [(1, 4, 8), (1, 4, 9)]:
            with pytest.raises(FirmwareError, match=r"sizes that the program does not take|ExecuTorch error 0x12"):
                board.run([torch.randn(shape) for shape in shapes])
        assert np.array_equal(board.run(good).outputs[0], compiled.run(*good))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_nan_an_infinity_and_a_masks_value_are_quantized_as_in_run(runtime, tools, tmp_path):
    x, compiled = torch.randn(ROWS), scenario("state", U55)[0]
    x[0, :5] = torch.tensor([torch.nan, torch.inf, -torch.inf, torch.finfo().max, torch.finfo().min])
    compiled.reset()
    with virtual_board(saved(tmp_path, runtime, "state"), **tools(runtime)) as board:
        with pytest.raises(FirmwareError, match=r"initialize the firmware|ExecuTorch error 0x2"):
            board.run([x])
        board.init()
        assert np.array_equal(board.run([x]).outputs[0], compiled.run(x))


@pytest.mark.parametrize(
    "stored", RELEASED_FIRMWARE, ids=lambda folder: f"{folder.parents[2].name}-{folder.parent.name}"
)
def test_a_releases_firmware_gives_its_stored_results(stored, tools):
    calls = np.load(stored.parents[1] / "calls.npz")
    with virtual_board(stored, **tools(stored.parent.name)) as board:
        assert board.self_test()
        assert np.array_equal([board.run([x]).outputs[0] for x in calls["inputs"]], calls["outputs"])


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_index_that_int32_would_wrap_to_a_row_is_an_error(runtime, tools, tmp_path):
    torch.manual_seed(0)
    model, tokens = nn.Sequential(nn.Embedding(64, 16), nn.Linear(16, 8)).eval(), torch.randint(64, (16, 1, 6))
    compiled = tosac.compile(model, (tokens[0],), U85, tokens, runtime=runtime, fallback=False)
    compiled.save_firmware(tmp_path / "kws")
    with virtual_board(tmp_path / "kws", **tools(runtime)) as board:
        assert board.self_test() and board.sizes.ram + board.heap == compiled.report.memory.ram
        with pytest.raises(FirmwareError, match=r"index is out of range|error 0x12"):
            board.run([tokens[0] + 2**32])
        assert np.array_equal(board.run([tokens[1]]).outputs[0], compiled.run(tokens[1]))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_cpu_runs_in_c_what_the_npu_lacks(runtime, tools, tmp_path):
    compiled, calls = scenario("in_c", (U55, "cortex-m55"))
    assert [each.backend for each in compiled.report.delegates] == ["EthosUBackend", "CortexMBackend", "EthosUBackend"]
    with virtual_board(saved(tmp_path, runtime, "in_c", (U55, "cortex-m55")), **tools(runtime)) as board:
        assert board.self_test()
        call, wanted = board.run(calls[0][1]), compiled.run(*calls[0][1]).numpy()
        assert np.abs(call.outputs[0] - wanted).max() < np.abs(wanted).max() / 50
        assert 64 * 20 < sum(layer.instructions for layer in call.layers) < call.instructions  # 64 sines


def test_a_function_of_the_c_library_may_round_differently(tools, tmp_path):
    folder = saved(tmp_path, "executorch", "inexact")
    with virtual_board(folder, **tools("executorch")) as board:
        assert board.self_test() and 0 <= board.firmware.ram - board.sizes.ram - board.heap <= 8
    with virtual_board(folder, **tools("executorch"), npu=lambda job: job.scratch) as board:
        assert_self_test_fails(board, FirmwareError, "an output is wrong")


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_dead_npu_fails_the_self_test_even_after_a_good_one(runtime, tools, tmp_path):
    npus = [SimulatedNpu(), lambda job: job.scratch]
    with virtual_board(saved(tmp_path, runtime), **tools(runtime), npu=lambda job: npus.pop(0)(job)) as board:
        board.self_test()
        assert_self_test_fails(board, FirmwareError, "an output is wrong")


def test_a_mistaken_call_is_a_tosac_error(tools, tmp_path):
    with virtual_board(saved(tmp_path, "none"), **tools("none")) as board:
        with pytest.raises(TosacError, match="but was given nothing"):
            board.run([])
        with pytest.raises(TosacError, match="has no method 'other'"):
            board.method("other")


@pytest.mark.parametrize(("runtime", "source"), [("none", "kws.c"), ("executorch", "kws.cpp")])
def test_one_flipped_bit_of_a_weight_fails_the_self_test(runtime, source, tools, tmp_path):
    folder = saved(tmp_path, runtime)
    lines = (folder / source).read_text().splitlines()
    data = [number for number, line in enumerate(lines) if line.startswith("    0x")]
    line = lines[middle := data[len(data) // 2]]
    lines[middle] = f"    {int(line[4:8], 16) ^ 1:#x}{line[8:]}"
    (folder / source).write_text("\n".join(lines))
    with virtual_board(folder, **tools(runtime)) as board:
        assert_self_test_fails(board, FirmwareError, "damaged")


def test_the_spotters_own_code_is_clean_and_under_2_kib(tmp_path):
    folder, include = saved(tmp_path, "none", "float"), Path(exir_firmware.__file__).parent / "board" / "sources"
    flags = ["-mcpu=cortex-m55", "-mfloat-abi=hard", "-Os", f"-I{include}"]
    subprocess.run(["arm-none-eabi-gcc", *STRICT, *flags, "-c", "kws.c"], cwd=folder, check=True)
    sizes = subprocess.run(
        ["arm-none-eabi-size", "-A", "kws.o"], cwd=folder, check=True, capture_output=True, text=True
    )
    assert 0 < int(re.search(r"^\.text +(\d+)", sizes.stdout, re.MULTILINE)[1]) < 2048


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


def test_the_command_lists_the_longest_layers_as_text(tools, tmp_path, capsys):
    manifest = saved(tmp_path, "none", target="cortex-m4") / "firmware.json"
    described = json.loads(manifest.read_text())
    described["layers"] = [[f"\x1b[2Jé{n}" for n in range(len(names))] for names in described["layers"]]
    manifest.write_text(json.dumps(described))
    assert command("emulate", manifest.parent, "--build", tools("none")["build"], "--layers", 2) == 0
    total, *rows = re.findall(r"^(?:CPU:)? +([\d,]+) +(?:[\d.]+% +)?(.*)", capsys.readouterr().out, re.MULTILINE)
    assert re.fullmatch(r"(\\x1b\[2Jé\d\n){2}\d more, .*\noutside the layers", "\n".join(name for _, name in rows))
    counts = [int(count.replace(",", "")) for count, _ in (total, *rows)]
    assert counts[0] == sum(counts[1:]) and counts[-1] < 200


def test_from_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.export.save(torch.export.export(remembering(), (torch.randn(ROWS),)), "m.pt2")
    np.save("x.npy", torch.randn(3, *ROWS).numpy())
    assert (
        command("compile", "m.pt2", "-t", U55, "--calibration", "x.npy", "--firmware", "a b", "--runtime", "None") == 0
    )
    assert command("emulate", "a b", "--build", "the build") == 0
    assert re.search(r"Self-test: passed\nFlash: .*\nRAM: .*\nCPU: [\d,]+ instructions", capsys.readouterr().out)
    calls = [
        "--method",
        "forward",
        "--inputs",
        "x.npy",
        "--method",
        "reset",
        "--method",
        "forward",
        "--inputs",
        "x.npy",
    ]
    assert command("emulate", "a b", "--build", "the build", *calls, "-o", "board.npz") == 0
    assert command("run", "m.pte", *calls, "-o", "host.npz") == 0
    board, host = (np.load(name)["forward.output0"] for name in ("board.npz", "host.npz"))
    assert np.array_equal(board, host) and np.array_equal(board[:3], board[3:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda methods: methods.pop(), "a method that firmware.json does not list"),
        (lambda methods: methods[0]["inputs"][0]["shape"].append(2), "firmware.json does not describe"),
        (lambda methods: methods[0]["outputs"].clear(), "firmware.json does not describe"),
    ],
)
def test_a_manifest_that_does_not_describe_its_firmware_is_an_error(change, message, tools, tmp_path, capsys):
    path = saved(tmp_path, "none", "two_methods") / "firmware.json"
    change((manifest := json.loads(path.read_text()))["methods"])
    path.write_text(json.dumps(manifest))
    assert command("emulate", path.parent, "--build", tools("none")["build"]) == 1
    assert message in capsys.readouterr().err


def test_what_is_missing_is_named(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("EXECUTORCH_ROOT", raising=False)
    assert command("emulate", tmp_path) == 1 and "Name a folder that --firmware wrote" in capsys.readouterr().err
    folder = saved(tmp_path, "executorch")
    assert command("emulate", folder) == 1 and "--executorch DIR" in capsys.readouterr().err
    monkeypatch.setattr(shutil, "which", lambda tool: "qemu" not in tool)
    assert command("emulate", folder) == 1 and "apt install qemu-system-arm\n" in capsys.readouterr().err


def test_the_header_has_the_kernels_and_the_temporary_allocator(tools, tmp_path):
    compiled = scenario("topk", U55)[0]
    compiled.save_c_header(tmp_path / "rank.h")
    header, source = (tmp_path / "rank.h").read_text(), saved(tmp_path, "executorch", "topk") / "kws.cpp"
    size = int(re.search(r"RANK_TEMP_ALLOCATOR_SIZE (\d+)", header)[1])
    assert re.search(r'RANK_KERNEL_NAMES {.*"aten::topk.values"', header) and size > compiled.report.memory.scratch
    assert f"temporary[{size}]" in source.read_text()
    source.write_text(source.read_text().replace(f"temporary[{size}]", f"temporary[{size - 16}]"))
    with virtual_board(source.parent, **tools("executorch")) as board:
        assert_self_test_fails(board, FirmwareError, "ExecuTorch error 0x21")


def test_the_stock_runtime_runs_on_a_board_with_arms_driver_and_a_later_delegate(tools, tmp_path):
    """The checkout is given what changed after version 1.5: a file's name, and where the delegate's handle lies."""
    torch.manual_seed(0)
    options, samples = tools("executorch"), torch.randn(4, *ROWS)
    compiled = tosac.compile(remembering(), (samples[0],), calibration=samples, board="alif-e8")
    compiled.save_firmware(tmp_path / "kws")
    backend = options["executorch"] / "backends/arm/runtime/EthosUBackend.cpp"
    old, new = (backend.with_stem(f"EthosUBackend_{name}") for name in ("Cortex_M", "CoreDriver"))
    text = backend.read_text()
    later = text.replace("new (std::nothrow) Ex", "new (allocator->allocateInstance<ExecutionHandle>()) Ex")
    old.rename(new), backend.write_text(later)
    try:
        with virtual_board(tmp_path / "kws", driver=unpacked("ethos-u-core-driver", tmp_path), **options) as board:
            assert later != text and board.self_test()
            assert np.array_equal(board.run([samples[1]]).outputs[0], compiled.run(samples[1]))
    finally:
        new.rename(old), backend.write_text(text)
