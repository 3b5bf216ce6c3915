"""The report as text, as JSON, and as a page in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
import torch
from torch import nn

import tosac
from ethosu_sim import read_blocks
from tosa_spec import DType, Op
from tosac_tests.judging import U55, U85, net
from tosac_tests.sensors import SENSORS, compiled_for

ODD_NAME = '<img src=x> & "tête" [bold]{{7*7}}'

# Loads the report in a frame, and writes what the browser made of it into its own body.
PROBE = """<iframe src="report.html" width="1000" onload="probe(this.contentDocument)"></iframe><script>
function probe(page) {
  const all = query => [...page.querySelectorAll(query)];
  const visible = () => all("#operators tbody tr").filter(row => row.offsetHeight).map(row => row.cells[1].textContent);
  const seen = {
    names: all("#cycles .name").map(cell => cell.textContent),
    bars: all("#cycles .bar").map(bar => bar.getBoundingClientRect().width),
    reasons: all("#widths tbody tr").map(row => [row.cells[0].textContent, row.cells[4].textContent]),
    errors: all("#errors .bar").length,
    boxes: all("#arenas rect").filter(box => box.getBoundingClientRect().width > 0).length,
    foreign: all("img, script, link, [src]").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    operators: visible(),
  };
  page.querySelector("label[for=only-cpu]").click();
  document.body.textContent = JSON.stringify({...seen, filtered: visible()});
}
</script>"""


class Detour(nn.Module):
    """Two convolutions around an operator that only the CPU has."""

    def __init__(self):
        super().__init__()
        self.add_module(ODD_NAME, nn.Conv2d(3, 16, 3))
        self.head = nn.Conv2d(16, 4, 1)

    def forward(self, x):
        return self.head(self.get_submodule(ODD_NAME)(x).topk(4).values)


@pytest.fixture(scope="module")
def compiled():
    torch.manual_seed(0)
    images = torch.randn(4, 3, 12, 12)
    return tosac.compile(Detour().eval(), (images[:1],), "ethos-u65-256", images)


def test_json(compiled, tmp_path):
    compiled.report.save(tmp_path / "report.json")
    compiled.save(tmp_path / "model.pte")
    report = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert report == compiled.report.to_dict()
    assert report["format_version"] == 1
    placed = [(layer["module"], layer["operator"], layer["delegate"]) for layer in report["operators"]]
    assert placed == [(ODD_NAME, "conv2d", 0), ("", "topk", None), ("head", "conv2d", 1)]
    assert report["operators"][1]["reason"]
    assert report["operators"][1]["source"].startswith("test_report.py:")
    assert "aten::topk.values" in report["cpu_kernels"]
    assert sum(layer["cycles"] for layer in report["operators"]) == pytest.approx(report["speed"]["cycles"], abs=3)
    scores = [layer["added_db"] for layer in report["layer_errors"]]
    assert scores == sorted(scores)
    assert {ODD_NAME, "head"} <= {layer["module"] for layer in report["layer_errors"]}

    scratch = [dict(read_blocks(partition.payload.data))["scratch_size"] for partition in compiled.partitions]
    assert report["memory"]["scratch"] == max(int.from_bytes(block, "little") for block in scratch)
    assert report["memory"]["fast_scratch"] > 0
    assert report["memory"]["flash"] == (tmp_path / "model.pte").stat().st_size
    assert 0 <= report["memory"]["planned_arenas"][0] - report["arenas"][0]["size"] < 16


def test_an_exact_program_has_a_finite_report():
    report = tosac.compile(nn.ReLU(), (torch.randn(2, 3),), "TOSA-1.0+FP").report
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["speed"] is None
    assert "Cycles" not in report.to_text(None) + report.to_html()


def test_text(compiled):
    text = str(compiled.report)
    assert re.search(r"Left on the CPU\n.*topk +test_report.py:\d+ +CPU +\w", text)
    assert re.search(rf"Cycles by layer\n +{re.escape(ODD_NAME)} +conv2d +[\d,]+ +█{{24}}\n", text)
    assert re.search(r"Arenas over time\n +Planned arena 1 .*[▁-█]", compiled.report.to_text(None))


def test_page_in_a_browser(compiled, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None:
        (pytest.fail if os.environ.get("TOSAC_REQUIRE_BROWSER") else pytest.skip)("Chromium is not installed")
    compiled.report.save(tmp_path / "report.html")
    (tmp_path / "probe.html").write_text(PROBE)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *flags, (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(\{.*\})", dom)[1]))

    first, _, last = compiled.report.operators
    assert seen["names"] == [ODD_NAME, "head"]
    assert seen["bars"][1] / seen["bars"][0] == pytest.approx(last.cycles / first.cycles, abs=0.01)
    assert seen["errors"] == len(compiled.report.layer_errors)
    assert seen["reasons"] == [[layer.name, layer.reason] for layer in compiled.report.widths] != []
    assert seen["boxes"] == sum(len(arena.blocks) for arena in compiled.report.arenas) > 0
    assert (seen["foreign"], seen["overflows"]) == (0, False)
    assert (seen["operators"], seen["filtered"]) == (["conv2d", "topk", "conv2d"], ["topk"])


def test_the_cpu_s_share_counts_what_it_copies_converts_and_computes():
    model = net(lambda model, x: model.layer(x).topk(16).values, layer=torch.nn.Linear(8, 16))
    compiled = tosac.compile(
        model, (torch.zeros(4, 8),), "ethos-u55-128", torch.randn(8, 4, 8), io={"inputs_0": "int8"}
    )
    (method,) = compiled.report.methods
    (result,) = compiled.partitions[0].graph.outputs
    assert method.cpu.copied == 2 * 32 + 64 * result.dtype.numpy.itemsize
    assert method.cpu.converted == 64 * 4
    assert {kernel.elements for kernel in method.cpu.kernels} == {64}
    assert sorted(kernel.name for kernel in method.cpu.kernels) == compiled.report.cpu_kernels
    assert "converts 256 bytes" in str(compiled.report)


def widths_of(compiled):
    return {(layer.module or layer.operator, layer.width, layer.reason) for layer in compiled.report.widths}


def convolutions(**options):
    """Three layers whose values are too large to have 16 bits for nothing."""
    torch.manual_seed(0)
    model, images = nn.Sequential(*(nn.Conv2d(16, 16, 1) for _ in range(3))).eval(), torch.randn(8, 16, 16, 16)
    return tosac.compile(model, (images[:1],), U55, images, **options)


@pytest.mark.parametrize("options", [{"io": "int8"}, {"precision": "a16w8"}], ids=str)
def test_a_program_at_its_precision_lists_no_widths(options):
    report = convolutions(**options).report
    assert report.widths == [] and "more bits" not in report.to_text(None) + report.to_html()


def test_an_override_is_the_reason_for_its_layer_and_for_the_value_before_it():
    compiled, reason = convolutions(io="int8", overrides={"1": "a16w16"}), "an override asks for it"
    assert widths_of(compiled) == {
        ("0", "16-bit result", reason),
        ("1", "16-bit operands", reason),
        ("1", "15-bit weights", reason),
        ("1", "16-bit result", reason),
    }
    assert re.search(rf"more bits, by reason\n +2 +{reason}\n\n", str(compiled.report))
    assert re.search(rf"\n +1 +conv2d +15-bit weights +{reason}\n", compiled.report.to_text(None))
    first = compiled.report.to_dict()["widths"][0]
    names = {"operator": "conv2d", "module": "0", "module_type": "Conv2d", "source": first["source"], "method": None}
    assert first == names | {"width": "16-bit result", "reason": reason}
    assert ("1", "float", "left in float by an override") in widths_of(convolutions(overrides={"1": "float"}))


def test_the_layers_that_the_floor_widens_are_those_that_read_16_bits():
    compiled = convolutions(min_sqnr_db=44)
    listed = [each for each in compiled.report.widths if each.width == "16-bit operands"]
    assert {each.reason for each in listed} == {"the accuracy floor needs it"}
    layers = [each for each in compiled.partitions[0].graph.operators if each.op is Op.CONV2D]
    twice = [each for each in compiled.report.widths if each.width == "15-bit weights"]
    assert len(layers) == 3 + len(twice)
    wide = len(listed) + len({each.module for each in twice} & {each.module for each in listed})
    assert sum(layer.inputs[0].dtype is DType.INT16 for layer in layers) == wide


def test_a_norm_and_a_softmax_are_the_reasons_for_the_layers_before_them():
    torch.manual_seed(0)
    parts = {"first": nn.Linear(64, 64), "norm": nn.LayerNorm(64), "second": nn.Linear(64, 64)}
    model, samples = net(lambda m, x: m.second(m.norm(m.first(x))).softmax(-1), **parts), torch.randn(8, 64, 64)
    found = widths_of(tosac.compile(model, (samples[:1],), U85, samples, io="int8", accept_loss=True))
    assert ("first", "16-bit result", "a norm magnifies errors") in found
    assert ("second", "16-bit result", "a softmax magnifies errors") in found
    assert not {width for name, width, _ in found if name in ("first", "second")} - {"16-bit result"}


@pytest.mark.parametrize(
    ("sensor", "operator", "width", "reason"),
    [
        ("ecg_rare_labels", "sigmoid", "32-bit result", "some labels have probabilities near zero"),
        ("autoencoder_score", "linear", "16-bit operands", "a small difference of large values is measured"),
        ("patch_bank_cdist", "cdist", "32-bit result", "a sum of powers spans more than 16 bits"),
        ("raw_window_batchnorm", "batch_norm", "float", "values in raw units differ much in size"),
    ],
)
def test_a_detector_gives_its_reason(sensor, operator, width, reason):
    widths = compiled_for(SENSORS[sensor](), U55).report.widths
    assert {each.reason for each in widths if (each.operator, each.width) == (operator, width)} == {reason}


def test_each_width_names_its_method():
    torch.manual_seed(0)
    x, model = torch.randn(64, 64), net(lambda m, x: m.layer(x), layer=nn.Linear(64, 64))
    methods = {"plain": (nn.ReLU(), (x,)), "wide": (model, (x,))}
    calls = [(name, (torch.randn(64, 64),)) for _ in range(8) for name in methods]
    report = tosac.compile(methods, calibration=calls, io="int8", overrides={"layer": "a16w8"}).report
    assert [(each.method, each.module, each.width) for each in report.widths] == [("wide", "layer", "16-bit operands")]
