"""The Cortex-M after an NPU, and what only a CPU has: top-k, sort, suppression, FFTs and a user's C."""

import math
import shutil

import numpy as np
import pytest
import torch
from torch import fft, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import tosac
from tosac import TosacError
from tosac.cli import main
from tosac.emulation import virtual_board
from tosac.inspection import inspect_file
from tosac_tests.host_firmware import HostFirmware, uses_board
from tosac_tests.judging import U55, U65, U85, net, on_cpu, scores
from tosac_tests.sounds import mel_bands, voice

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
M4, C = "cortex-m4", "CortexMBackend"
WINDOW = torch.hann_window(256)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def compiled_with(model, draw, target, count=8, **options):
    data = [draw() for _ in range(count)]
    return tosac.compile(model, data[0], target, data if count > 1 else None, **{"runtime": "none"} | options)


def in_firmware(compiled, folder, *inputs):
    """What `run` gives, which the firmware must give too."""
    compiled.save_firmware(folder / "model")
    (firmware := HostFirmware(folder / "model")).call("self_test")
    results = compiled.run(*inputs)
    torch.testing.assert_close(firmware.run(inputs), tree_leaves(results), equal_nan=True)
    return results


def in_c(compiled):
    backends = [each.backend for each in compiled.report.delegates]
    return {op.operator for op in compiled.report.operators if op.delegate is not None and backends[op.delegate] == C}


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


def classifier():
    return net(lambda m, x: ((y := m.head(x)).argmax(1), y.topk(3).values), head=nn.Linear(8, 200))


def rows():
    return (torch.randn(1, 8),)


@pytest.mark.parametrize(
    ("options", "has_c"),
    [
        ({"runtime": "none"}, True),
        ({"board": "himax-we2"}, True),
        ({"cpu": "Cortex-M33"}, True),
        ({}, False),
        ({"board": "himax-we2", "cpu": "portable"}, False),
    ],
)
def test_the_cortex_m_follows_the_npu_in_a_program_for_firmware(options, has_c):
    data = [rows() for _ in range(8)]
    target = {} if "board" in options else {"target": U55}
    compiled = tosac.compile(classifier(), data[0], calibration=data, accept_loss=True, **target, **options)
    assert compiled.report.verified and compiled.report.target.startswith("ethos-u55")
    assert (in_c(compiled) if has_c else on_cpu(compiled).keys()) >= {"argmax", "topk"}
    assert ("aten::topk.values" in compiled.report.cpu_kernels) != has_c
    assert "TOSA has no top-k" in str(compiled.report).partition("Left on the CPU")[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": M4, "cpu": M4}, "Drop it for cortex-m4"),
        ({"board": "himax-we2", "cpu": M4}, "has no cortex-m4, but cortex-m55"),
        ({"target": U55, "cpu": "m5"}, "Unknown CPU"),
        ({"target": U55, "runtime": "none", "fallback": False}, "fall-back is off"),
    ],
)
def test_a_cpu_that_cannot_be_is_refused(options, message):
    with pytest.raises(TosacError, match=message):
        tosac.compile(classifier(), rows(), calibration=[rows()], **options)


def test_the_command_line_chooses_by_what_it_writes_and_runs_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.export.save(torch.export.export(classifier(), rows()), "m.pt2")
    np.save("x.npy", torch.randn(8, 1, 8).numpy())
    compiling = "compile", "m.pt2", "-t", U55, "--calibration", "x.npy", "--accept-loss", "--firmware", "fw"
    for more, has_c in (("--c-header", "m.h"), False), ((), True):
        assert command(*compiling, *more) == 0 and any((tmp_path / "fw").glob("cortex_m_*.c")) == has_c
        assert command("run", "m.pte", "--inputs", "x.npy", "-o", f"{has_c}.npz") == 0
    found = inspect_file(tmp_path / "m.pte")
    assert found.findings == [] and "CUSTOM" in str(found)
    for stock, own in zip(np.load("False.npz").values(), np.load("True.npz").values(), strict=True):
        np.testing.assert_allclose(own, stock, 1e-6)
    assert command(*compiling, "--c-header", "m.h", "--cpu", "cortex-m55") != 0


def rankings(_, x, i):
    sorts = x.sort(0, descending=True), x.argsort(stable=True), i.sort(stable=True), (i > 2).sort(), x[0, 0, 0].sort()
    return *sorts, x.topk(2, 1, largest=False).values, x.flatten().topk(5).values, i.byte().topk(3).values


def with_ties():
    return torch.randint(-3, 4, (3, 4, 6)).float(), torch.randint(6, (2, 9), dtype=torch.int32)


@pytest.mark.parametrize(("target", "count"), [(U55, 8), (M4, 1), ("portable", 1)])
def test_sorts_are_stable_on_every_target(target, count, tmp_path):
    model, inputs, runtime = net(rankings), with_ties(), "executorch" if target == "portable" else "none"
    inputs[0][1, :2, 3:5] = math.nan if count == 1 else 0
    compiled = compiled_with(model, with_ties, target, count, runtime=runtime)
    got = compiled.run(*inputs) if target == "portable" else in_firmware(compiled, tmp_path, *inputs)
    torch.testing.assert_close(tree_leaves(got), tree_leaves(model(*inputs)), rtol=0, atol=1e-3, equal_nan=True)


def detections(m, boxes, logits):
    best, classes = logits.max(1)
    kept, count = tosac.nms(boxes, best.sigmoid(), 0.3, 12, score_threshold=0.6, classes=classes)
    return boxes[kept], kept, count, tosac.nms(boxes, best, 0.55, 50)


def candidates():
    """No IoU and no score is near a threshold or another, so rounding decides nothing."""
    corners = torch.randint(5, (40, 2)) * 4.0
    logits = torch.rand(40, 3) - 4
    logits[torch.arange(40), torch.randint(3, (40,))] = torch.randperm(40) / 10 - 2.05
    return torch.cat([corners, corners + 10], 1), logits


@pytest.mark.parametrize(("target", "count"), [(U55, 8), (U85, 8), (M4, 1)])
def test_a_detector_needs_no_runtime(target, count, tmp_path):
    model = net(detections)
    compiled, inputs = compiled_with(model, candidates, target, count), candidates()
    assert "nms" in in_c(compiled) and min(scores(model(*inputs), in_firmware(compiled, tmp_path, *inputs))) > 35


def basis(size):
    angle = 2 * math.pi * torch.arange(size // 2 + 1)[:, None] * torch.arange(size) / size
    return torch.cat((angle.cos(), angle.sin())) * torch.hann_window(size) * (torch.arange(size + 2)[:, None] <= size)


def stft(x, size=256, **options):
    return torch.stft(x, size, **{"hop_length": 96, "window": WINDOW, "return_complex": True} | options)


def transforms(m, x):
    real, imaginary = m.basis[:, None].chunk(2)
    return {
        "stft": torch.view_as_real(stft(x)),
        "padded window": stft(x[0], 400, win_length=256, normalized=True, center=False).abs(),
        "rfft down": fft.rfft(x.T, 360, dim=0, norm="forward").imag,
        "long": fft.rfft(x.flatten(), 2048).abs(),
        "round trip": fft.irfft(fft.rfft(x, norm="ortho") * 0.5j),
        "istft": torch.istft((z := stft(x, hop_length=100)) * z.abs().sigmoid(), 256, 100, window=WINDOW),
        "convolution": F.conv1d(x[:, None], m.basis[:, None], m.bias, 64, 32),
        "two convolutions": sum(F.conv1d(x[:1, None], part, stride=128) ** 2 for part in (imaginary, real)),
        "product": x[:, :256] @ m.basis.T,
    }


@pytest.mark.parametrize(("target", "count", "least_db"), [(U55, 8, 28), (M4, 1, 80)])
def test_long_transforms_are_ffts(target, count, least_db, tmp_path):
    model, x = net(transforms, basis=basis(256), bias=torch.randn(258)), torch.randn(2, 600)
    compiled = compiled_with(model, lambda: (torch.randn(2, 600),), target, count)
    got = compiled.run(x) if count == 1 else in_firmware(compiled, tmp_path, x)
    found = dict(zip(got, scores(model(x), got), strict=True))
    assert {name: db for name, db in found.items() if db < least_db} == {} and compiled.report.verified
    assert compiled.report.memory.flash < 4 * 256 * 258 * (0.5 if count > 1 else 0.6)


def test_what_only_resembles_a_transform_stays_a_layer_as_does_a_short_one():
    learned = basis(256) + 0.01 * torch.randn(258, 256)
    model = net(lambda m, x: (x @ m.learned.T, fft.rfft(x[:, :64]).real), learned=learned)
    assert in_c(compiled_with(model, lambda: (torch.randn(2, 256),), U55)) == set()


def spotter():
    def body(m, wave):
        power = torch.stft(wave, 512, 320, window=m.window, center=False, return_complex=True).abs() ** 2
        return m.layers((m.bands @ power + 1e-3).log())

    layers = nn.Sequential(nn.Conv1d(20, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 4))
    return net(body, window=torch.hann_window(512), bands=mel_bands(257, 20), layers=layers)


@pytest.mark.skipif(not uses_board(), reason="needs the virtual board")
@pytest.mark.parametrize("target", [U55, M4])
def test_a_log_mel_front_end_takes_little_flash_by_default(target, tmp_path):
    model, wave = spotter(), voice(2112)
    compiled = compiled_with(model, lambda: (voice(2112),), target, runtime="executorch")
    assert any("cpu='portable'" in note for note in compiled.report.notes) == (target == U55)
    compiled.save_firmware(tmp_path / "kws", "none")
    with virtual_board(tmp_path / "kws") as board:
        board.init()
        (got,), flash = board.run([wave]).outputs, board.sizes.code + board.sizes.program
    assert np.array_equal(got, compiled.run(wave)) and scores(model(wave), compiled.run(wave))[0] > 25
    assert flash < 40_000 and compiled.report.memory.flash == pytest.approx(flash, 0.25)


def test_a_layer_in_float_reads_its_input_unrounded(tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()).eval()
    compiled, (x,) = compiled_with(model, rows, U55, overrides=dict.fromkeys("012", "float")), rows()
    assert on_cpu(compiled) == {} and scores(model(x), in_firmware(compiled, tmp_path, x))[0] > 100


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_model_needs_no_runtime(dtype, tmp_path):
    compiled = compiled_with(nn.Linear(8, 64).to(dtype).eval(), lambda: (torch.randn(1, 8, dtype=dtype),), U55)
    compiled.save_firmware(tmp_path / "model")
    HostFirmware(tmp_path / "model").call("self_test")


def test_the_cpus_scratch_is_no_part_of_the_npus_cache():
    model = net(lambda m, x: m.head(x.topk(4).values), head=nn.Linear(4, 4))
    compiled = compiled_with(model, lambda: (torch.randn(1, 20_000),), U65, max_sram=16_384, accept_loss=True)
    assert compiled.report.memory.npu_sram <= 16_384 < compiled.report.memory.scratch


@pytest.mark.parametrize(("width", "is_worth_a_call"), [(8, False), (4000, True)])
def test_a_little_work_between_the_cpus_stays_there(width, is_worth_a_call):
    model = net(lambda _, x: (x.sort().values.tanh() + x).topk(2).values)
    compiled = compiled_with(model, lambda: (torch.randn(1, width),), U55, accept_loss=True)
    assert len(compiled.partitions) == (3 if is_worth_a_call else 1)


@torch.library.custom_op("beside::peaks", mutates_args=())
def peaks(x: torch.Tensor, decay: float, *, hold: int = 1) -> tuple[torch.Tensor, torch.Tensor]:
    held = x.clone()
    for i in range(hold, x.shape[1]):
        held[:, i] = torch.maximum(held[:, i], decay * held[:, i - hold])
    return held, (held > x).sum(1, dtype=torch.int32)


peaks.register_fake(lambda x, decay, hold=1: (torch.empty_like(x), x.new_empty(len(x), dtype=torch.int32)))
PEAKS = """/* Hüllkurve */
void beside_peaks(const float *x, const int32_t *shape, float decay, int32_t hold,
                  float *held, const int32_t *held_shape, int32_t *raised, const int32_t *raised_shape) {
    for (int row = 0; row < shape[0]; row++, x += shape[1], held += shape[1]) {
        raised[row] = 0;
        for (int i = 0; i < shape[1]; i++) {
            const int is_raised = i >= hold && decay * held[i - hold] > x[i];
            held[i] = is_raised ? decay * held[i - hold] : x[i];
            raised[row] += is_raised;
        }
    }
}"""


def envelope():
    def body(m, x):
        held, raised = peaks(x, 0.75, hold=2)
        return m.last(peaks(m.first(held), 0.5)[0]), raised

    return net(body, first=nn.Linear(8, 16), last=nn.Linear(16, 4))


@pytest.mark.parametrize(("target", "name"), [(U55, peaks), (M4, "beside::peaks")])
def test_a_users_operator_runs_their_c(target, name, tmp_path):
    (source := tmp_path / "my peaks.c").write_text(PEAKS.replace("\n", "\r\n"), "utf-8-sig")
    model, (x,) = envelope(), rows()
    compiled = compiled_with(model, rows, target, 32, kernels={name: source})
    assert compiled.report.verified and min(scores(model(x), in_firmware(compiled, tmp_path, x))) > 25


@pytest.mark.parametrize(
    ("kernels", "target", "message"),
    [
        (
            {peaks: PEAKS.replace("i >= hold", "i > hold + 2")},
            M4,
            r"peaks at .*: The program of cortex-m4 gets .* wrong",
        ),
        ({peaks: PEAKS.replace("float decay", "double decay")}, M4, "conflicting types"),
        ({peaks: PEAKS}, "portable", "which portable lacks"),
        ({peaks: None}, M4, "Cannot read"),
        ({"peaks": PEAKS}, M4, "with its namespace"),
        ({"beside::peak": PEAKS}, M4, "no such operator"),
        ({"aten::pad": PEAKS}, M4, "it may take tensors, floats, ints and bools"),
        ({}, M4, r"no portable kernel for beside.peaks.*`kernels`"),
    ],
)
def test_c_that_cannot_stand_for_the_operator_is_refused(kernels, target, message, tmp_path):
    for text in filter(None, kernels.values()):
        (tmp_path / "peaks.c").write_text(text, "utf-8")
    with pytest.raises(TosacError, match=message):
        compiled_with(envelope(), rows, target, 1, kernels=dict.fromkeys(kernels, tmp_path / "peaks.c"))
