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
from tosac.ethos_u_payload import read_blocks
from tosac_tests.judging import net

ODD_NAME = '<img src=x> & "tête" [bold]{{7*7}}'

# Loads the report in a frame, and writes what the browser made of it into its own body.
PROBE = """<iframe src="report.html" width="1000" onload="probe(this.contentDocument)"></iframe><script>
function probe(page) {
  const all = query => [...page.querySelectorAll(query)];
  const visible = () => all("#operators tbody tr").filter(row => row.offsetHeight).map(row => row.cells[1].textContent);
  const seen = {
    names: all("#cycles .name").map(cell => cell.textContent),
    bars: all("#cycles .bar").map(bar => bar.getBoundingClientRect().width),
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
