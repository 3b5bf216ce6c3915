import re
import runpy
from pathlib import Path

import exir_schema

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert len(exir_schema.read_program(f"{name}.pte").method().delegates) == 1
    return capsys.readouterr().out


def test_keyword_spotting(tmp_path, monkeypatch, capsys):
    out = run_example("keyword_spotting", [], tmp_path, monkeypatch, capsys)
    in_float, in_int8 = map(int, re.findall(r"(?:float|int8): (\d+)%", out))
    assert in_float > 80
    assert abs(in_float - in_int8) <= 3


def test_resnet18(tmp_path, monkeypatch, capsys):
    out = run_example("resnet18", ["--crops", "4"], tmp_path, monkeypatch, capsys)
    assert re.search(r"agree on the top class for [34] of 4", out)
