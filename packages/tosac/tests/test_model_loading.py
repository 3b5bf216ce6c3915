import json
import sys
import zipfile

import pytest
import torch
from torch import nn

from tosac import TosacError
from tosac.inputs.model import open_model
from tosac.inputs.signature import signature_of

X = torch.randn(2, 4)


def load_model(*source):
    with open_model(*source) as model:
        return model.exported


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("mes modèles") / "le modèle.pt2"
    torch.export.save(torch.export.export(nn.Linear(4, 3), (X,)), path)
    return path


@pytest.mark.parametrize("inputs", [(X,), [X], X, {"input": X}])
def test_example_inputs_in_any_container(inputs):
    assert str(signature_of(load_model(nn.Linear(4, 3), inputs), {}, False)) == "input (2, 4)"


def test_archive_under_any_name(archive, tmp_path):
    (tmp_path / "RENAMED.PT").write_bytes(archive.read_bytes())
    for path in (archive, str(archive), tmp_path / "RENAMED.PT"):
        assert load_model(path).module()(X).shape == (2, 3)


def test_dynamic_shapes_take_the_example_or_the_given_sizes():
    exported = torch.export.export(nn.Linear(4, 3), (X,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert str(signature_of(exported, {}, False)) == "input (2, 4)"
    assert str(signature_of(exported, {"input": [7, 4]}, False)) == "input (7, 4)"


def test_each_script_imports_its_own_neighbours_and_is_not_main(tmp_path):
    script = "import torch, layers\nassert __name__ != '__main__'\n"
    script += "def build(): return layers.layer, (torch.zeros(2, 4),)\n"
    before = list(sys.path)
    for width in (5, 6):
        (folder := tmp_path / f"width {width}").mkdir()
        (folder / "layers.py").write_text(f"import torch\nlayer = torch.nn.Linear(4, {width})")
        (folder / "my model.py").write_text(script, encoding="utf-8-sig", newline="\r\n")
        assert load_model(folder / "my model.py").module()(X).shape == (2, width)
    assert sys.path == before


def test_script_with_control_flow(tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\n"
        "class Folding(torch.nn.Module):\n"
        "    def forward(self, x): return torch.cond(x.sum() > 0, lambda t: torch.relu(t), lambda t: -t, (x,))\n"
        "def build(): return Folding(), (torch.zeros(2, 4),)\n"
    )
    assert torch.equal(load_model(tmp_path / "model.py").module()(-X.abs()), X.abs())


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("x = 1", r"has no build\(\)"),
        ("def build(:", r"SyntaxError.*line 1"),
        ("def build():\n    return 1 / 0", r"ZeroDivisionError: division by zero \(at .*model.py:2\)"),
        (
            "import torch\ndef build(): return torch.nn.ReLU()",
            "returns a ReLU. It needs one that returns the model and its example",
        ),
        ("def build(): return {}, ()", "state_dict"),
    ],
)
def test_bad_scripts(script, message, tmp_path):
    (tmp_path / "model.py").write_text(script)
    with pytest.raises(TosacError, match=message):
        load_model(tmp_path / "model.py")


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Auxiliary(nn.Module):
    def forward(self, x):
        return (x, -x) if self.training else x


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        (nn.Linear(4, 3).state_dict(), (X,), "state_dict, which holds weights but no code"),
        (nn.Linear, (X,), "Give an nn.Module"),
        (nn.Linear(4, 3), None, "needs example inputs"),
        (nn.Linear(5, 3), (X,), "Check that the model runs on its example inputs"),
        (Branching(), (X,), r"test_model_loading.py:\d+.*torch.cond"),
        (nn.Sequential(nn.ReLU(), nn.BatchNorm1d(4)), (X,), r"training mode, which changes 1 \(BatchNorm1d\).*eval"),
        (Auxiliary(), (X,), "training mode"),
        ("model.pt2", "ethos-u55-128", "Did you mean target='ethos-u55-128'"),
        ("missing.pt2", None, "no model file missing.pt2"),
    ],
)
def test_bad_models(model, inputs, message):
    with pytest.raises(TosacError, match=message):
        load_model(model, inputs)


def test_saved_state_dict(tmp_path):
    torch.save(nn.Linear(4, 3).state_dict(), tmp_path / "weights.pt2")
    with pytest.raises(TosacError, match=r"is a state_dict.*torch.export.save"):
        load_model(tmp_path / "weights.pt2")


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_cut_archive(kept, archive, tmp_path):
    data = archive.read_bytes()
    (tmp_path / "cut.pt2").write_bytes(data[: int(kept * len(data))])
    with pytest.raises(TosacError, match="cut short"):
        load_model(tmp_path / "cut.pt2")


def test_archive_from_another_torch(archive, tmp_path, capfd):
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(tmp_path / "future.pt2", "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith("models/model.json"):
                future = {"torch_version": "3.1.0", "schema_version": {"major": 99, "minor": 0}}
                data = json.dumps(json.loads(data) | future)
            new.writestr(name, data)
    with pytest.raises(TosacError, match=r"saved by torch 3\.1\.0.*Export and save the model again"):
        load_model(tmp_path / "future.pt2")
    assert "Traceback" not in capfd.readouterr().err


class Difference(nn.Module):
    def forward(self, a, b):
        return a - b


def test_one_tensor_as_the_example_of_two_inputs():
    assert torch.equal(load_model(Difference(), (X, X)).module()(2 * X, X), X)
