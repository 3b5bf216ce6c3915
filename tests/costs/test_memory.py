"""The RAM that a program needs: its true total, the limits on it, and what meeting them leaves unchanged."""

import pickle
import re
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn

import tosac
from tosa_spec import Op
from tosac_tests.judging import U55, U85, net

NHWC = {"io": "int8", "channels_last_io": True}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def compiled(model, x, target=U55, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tosac.AccuracyWarning)
        return tosac.compile(model.eval(), (x,), target, [(x,)], **options)


class Block(nn.Module):
    """A residual block with grouped convolution and squeeze-excite, none of which Vela cascades."""

    def __init__(self):
        super().__init__()
        self.expand, self.mix = nn.Conv2d(4, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1, groups=2)
        self.gate, self.project = nn.Conv2d(64, 64, 1), nn.Conv2d(64, 4, 1)

    def forward(self, x):
        y = self.mix(self.expand(x).relu()).relu()
        return x + self.project(y * self.gate(y.mean((2, 3), keepdim=True)).sigmoid())


def attention():
    return nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(1, 150, 16)


def upscaler():
    """Its output is its largest tensor, and the transpose to NCHW would double that."""
    return nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 16, 1)), torch.randn(1, 1, 48, 48)


@pytest.mark.parametrize(
    ("make", "target", "share", "options"),
    [
        (lambda: (Block(), torch.randn(1, 4, 37, 31)), U55, 0.4, NHWC),
        (lambda: (Block(), torch.randn(1, 4, 37, 31)), U85, 0.4, NHWC),
        (lambda: (Block(), torch.randn(1, 4, 37, 31)), "ethos-u65-256", 0.6, NHWC),
        (attention, U85, 0.5, {"io": "int8"}),
        (upscaler, U55, 0.85, {"io": "int8"}),
    ],
    ids=["block-u55", "block-u85", "block-dedicated-sram", "attention", "transposed-output"],
)
def test_a_ram_limit_is_met_by_tiling_with_the_same_bits(make, target, share, options):
    model, x = make()
    fastest = compiled(model, x, target, verify=False, **options)
    limit = int(fastest.report.memory.ram * share)
    fitted = compiled(model, x, target, max_ram=limit, **options)
    memory, unseen = fitted.report.memory, torch.randint(-128, 128, fitted.report.inputs[0].shape, dtype=torch.int8)
    assert sum(memory.planned_arenas) + memory.scratch + memory.fast_scratch < memory.ram <= limit
    assert fitted.report.verified and any("tiled" in note for note in fitted.report.notes)
    assert torch.equal(fitted.simulate(unseen), fastest.run(unseen))


def test_a_failure_names_a_limit_that_can_be_met_and_the_layers_that_set_it():
    model, x = nn.Sequential(nn.Conv2d(4, 32, 3, groups=2), nn.Conv2d(32, 4, 1)), torch.randn(1, 4, 12, 12)
    with pytest.raises(tosac.TosacError, match=r"bytes of RAM.* set by .*\(Conv2d\).*--io int8") as error:
        compiled(model, x, max_ram=1000)
    least = int(str(error.value).split()[3].replace(",", ""))
    assert compiled(model, x, max_ram=least).report.memory.ram <= least < compiled(model, x).report.memory.ram


def test_the_total_bounds_a_program_without_an_npu_and_counts_temporary_memory():
    model, x = net(lambda m, x: x.topk(3).values), torch.randn(2, 100)
    memory = tosac.compile(model, (x,), "portable").report.memory
    assert memory.kernel_scratch == 1600 < memory.ram - sum(memory.planned_arenas)
    least = tosac.compile(model, (x,), "portable", overlap_io=True).report.memory.ram
    with pytest.raises(tosac.TosacError, match="bytes of RAM, 1 more than"):
        tosac.compile(model, (x,), "portable", max_ram=least - 1)


@pytest.mark.parametrize("io", ["float", "int8"])
@pytest.mark.parametrize("runtime", ["executorch", "none"])
def test_the_limit_bounds_the_firmware_of_the_runtime_that_is_asked_for(runtime, io, tmp_path):
    model, x = Block(), torch.randn(1, 4, 24, 24)
    limit = compiled(model, x, runtime=runtime, io=io, verify=False).report.memory.ram // 2
    fitted = compiled(model, x, runtime=runtime, io=io, max_ram=limit)
    manifest, memory = fitted.save_firmware(tmp_path / "kws"), fitted.report.memory
    assert manifest.runtime == memory.runtime == runtime and manifest.ram == memory.ram <= limit
    assert f"KWS_RAM_SIZE {memory.ram}\n" in (tmp_path / "kws" / "kws.h").read_text()
    assert fitted.report.verified and not memory.overlap_io


def test_firmware_for_another_runtime_is_refused_beyond_the_limit(tmp_path):
    model, x = nn.Linear(8, 8), torch.randn(1, 8)
    plain = compiled(model, x, runtime="none", max_ram=512)
    for each in plain, pickle.loads(pickle.dumps(plain)):
        with pytest.raises(tosac.TosacError, match=r"limit of 512.* runtime='executorch'"):
            each.save_firmware(tmp_path / "kws", "executorch")
    with pytest.raises(tosac.TosacError, match="limit of 512"):
        plain.save_c_header(tmp_path / "kws.h")
    assert not list(tmp_path.iterdir())
    with pytest.raises(tosac.TosacError, match="bytes of RAM"):
        compiled(model, x, max_ram=512)


def test_a_runtime_that_cannot_run_the_program_fails_the_compile():
    with pytest.raises(tosac.TosacError, match=r"cannot run aten::topk"):
        tosac.compile(net(lambda m, x: x.topk(2)), (torch.randn(4),), "portable", runtime="none")
    with pytest.raises(tosac.TosacError, match="Firmware is for a Cortex-M"):
        tosac.compile(nn.ReLU().eval(), (torch.randn(4),), "TOSA-1.0+FP", runtime="none")


@pytest.mark.parametrize("runtime", ["executorch", "none"])
def test_inputs_and_outputs_overlap_only_if_asked_or_needed_and_then_all_say_so(runtime, tmp_path):
    model, x = nn.Linear(16, 16), torch.randn(256, 16)
    apart, asked = (compiled(model, x, runtime=runtime, overlap_io=overlap) for overlap in (False, True))
    roomy, tight = (compiled(model, x, runtime=runtime, max_ram=apart.report.memory.ram - less) for less in (0, 4096))
    for number, (each, overlaps) in enumerate([(apart, False), (roomy, False), (asked, True), (tight, True)]):
        folder = tmp_path / str(number) / "kws"
        assert each.save_firmware(folder).overlap_io == each.report.memory.overlap_io == overlaps
        headers = [folder / "kws.h"]
        if runtime == "executorch":
            each.save_c_header(folder / "pte.h")
            headers.append(folder / "pte.h")
        for text in map(Path.read_text, headers):
            assert ("DESTROYS THE OUTPUTS" in text) == overlaps and f"_RAM_SIZE {each.report.memory.ram}\n" in text
        assert ("destroys the outputs" in str(each.report)) == overlaps
        assert each.report.verified and torch.equal(each.simulate(x), apart.run(x))


@pytest.mark.parametrize(("target", "advises_bits"), [(U55, True), ("portable", False), ("TOSA-1.0+FP", False)])
def test_a_flash_error_accounts_for_the_weights_and_advises_what_the_target_takes(target, advises_bits):
    """The LSTM is one operator with many constants of one size."""
    model, x = nn.LSTM(64, 64, 3), torch.randn(2, 64)
    with pytest.raises(tosac.TosacError, match="bytes of flash") as error:
        tosac.compile(model.eval(), (x,), target, torch.randn(8, 2, 64) if target == U55 else None, max_flash=1000)
    listed = sum(int(size.replace(",", "")) for size in re.findall(r"([\d,]+) bytes for", str(error.value)))
    assert listed >= 3 * 8 * 64 * 64 and ("--weight-bits" in str(error.value)) == advises_bits


@pytest.mark.parametrize(("target", "memory", "words"), [(U55, "OffChipFlash", "flash"), (U85, "Dram", "DRAM")])
def test_the_summary_leads_with_the_total_and_places_the_weights(target, memory, words):
    report = compiled(nn.Conv2d(3, 8, 3), torch.randn(1, 3, 16, 16), target).report
    line = str(report).splitlines()[1]
    assert report.memory.weights_in == memory and f"{report.memory.ram / 1024:.1f} KiB" in line and words in line


def test_an_sram_limit_warns_of_a_larger_total():
    with pytest.warns(tosac.MemoryWarning, match="--max-ram"):
        report = compiled(nn.Conv2d(3, 8, 3), torch.randn(1, 3, 32, 32), max_sram=40_000).report
    assert report.memory.npu_sram <= 40_000 < report.memory.ram and "--max-ram" in report.warnings[-1]


def test_plain_dedicated_sram_warns_beyond_the_stock_firmware():
    model, x = nn.Sequential(nn.Conv2d(1, 64, 1), nn.ReLU(), nn.Conv2d(64, 1, 3)), torch.randn(1, 1, 96, 96)
    with pytest.warns(tosac.MemoryWarning, match="stock firmware"):
        compiled(model, x, U85, memory_mode="Dedicated_Sram", verify=False)


def test_the_mac_bound_counts_only_the_models_products():
    model = nn.Sequential(nn.Conv2d(2, 16, 3, dilation=4), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(256, 5))
    speed = compiled(model, torch.randn(1, 2, 16, 16)).report.speed
    assert speed.model_macs == 8 * 8 * 16 * 18 + 256 * 5 < speed.macs and speed.mac_bound == speed.model_macs // 128


@pytest.mark.parametrize(
    "middle",
    [
        lambda: [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(64, 4, 3, 2)],
        lambda: [nn.ConstantPad2d((0, 1, 0, 1), -torch.inf), nn.MaxPool2d(3, 2), nn.Conv2d(64, 4, 1)],
        lambda: [nn.Conv2d(64, 4, 3, 2)],
    ],
    ids=["same-convolution", "same-pool", "unread-row"],
)
def test_padding_and_unread_rows_do_not_stop_a_cascade(middle):
    model, x = nn.Sequential(nn.Conv2d(4, 64, 3, padding=1), *middle()), torch.randn(1, 4, 32, 32)
    program = compiled(model, x, optimize="size", **NHWC)
    assert not {Op.PAD, Op.SLICE} & {operator.op for operator in program.partitions[0].graph.operators}
    assert program.report.verified and program.report.memory.scratch < 32 * 32 * 64 / 2


@pytest.mark.parametrize(("target", "io"), [(U55, "uint8"), (U85, "int8")])
def test_the_smallest_program_does_not_hold_its_input_twice(target, io):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU(), nn.Conv2d(4, 4, 3, 2, 1)), torch.randn(1, 3, 96, 96)
    report = compiled(model, x, target, optimize="size", io=io).report
    assert report.verified and report.memory.scratch < 1.6 * x.numel()
