"""A .pt2 file is data. Whatever code the files here hold would only make a folder."""

import collections
import io
import json
import os
import pickle
import zipfile

import pytest
import torch
from torch import nn

import tosac
from tosac import TosacError
from tosac.cli import main
from tosac.inputs.archive import load_archive

X = torch.randn(3, 4)
GRAPH, INPUTS = "models/model.json", "data/sample_inputs/model.pt"
WEIGHTS, CONSTANTS = "data/weights/model_weights_config.json", "data/constants/model_constants_config.json"


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.gain = nn.ModuleDict({"l'été 1": nn.Linear(4, 2)}), torch.tensor([2.0, 3.0])

    def forward(self, x):
        return {"y": nn.functional.gelu(self.layers["l'été 1"](x), approximate="tanh") * self.gain}


MODEL = Scaled().eval()


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def entries():
    torch.export.save(
        torch.export.export(MODEL, (X,), dynamic_shapes=[{0: torch.export.Dim("rows")}]), file := io.BytesIO()
    )
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def written(entries, folder):
    with zipfile.ZipFile(folder / "model.pt2", "w") as archive:
        for name, data in entries.items():
            archive.writestr(f"model/{name}", data)
    return folder / "model.pt2"


def edited(entries, name, edit):
    edit(content := json.loads(entries[name]))
    return {name: json.dumps(content)}


def pickled_payload(config, path_name, use_pickle, data):
    def change(entries, marker):
        payload = {"path_name": path_name, "is_param": False, "use_pickle": use_pickle, "tensor_meta": None}
        changed = edited(entries, config, lambda content: content["config"].update(extra=payload))
        return changed | {f"{config.rpartition('/')[0]}/{path_name}": data(Marker(marker))}

    return change


def in_graph(edit):
    return lambda entries, marker: edited(entries, GRAPH, lambda content: edit(content["graph_module"], marker))


def mkdir(marker):
    return f"__import__('os').mkdir({str(marker)!r})"


def formula(text):
    def edit(module, marker):
        module["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]["expr_str"] = text(mkdir(marker))

    return in_graph(edit)


def structure(kind, context):
    leaf = {"type": None, "context": None, "children_spec": []}
    text = json.dumps([1, {"type": kind, "context": context, "children_spec": [leaf]}])
    return in_graph(lambda module, _: module["module_call_graph"][0]["signature"].update(out_spec=text))


def call(target):
    def edit(module, marker):
        argument = {"name": "filename", "arg": {"as_string": str(marker)}, "kind": 1}
        module["graph"]["nodes"].insert(0, {"target": target, "inputs": [argument], "outputs": [], "metadata": {}})

    return in_graph(edit)


def name_of_an_input(entries, marker):
    return {GRAPH: entries[GRAPH].decode().replace('"x"', json.dumps(f"x={mkdir(marker)}"))}


CODE = {
    "example inputs": lambda _, marker: {INPUTS: saved(((Marker(marker),), {}))},
    "example inputs as a bare pickle": lambda _, marker: {INPUTS: pickle.dumps(Marker(marker), 2)},
    "legacy weights": lambda _, marker: {"data/weights/model.pt": saved({"w": Marker(marker)})},
    "legacy constants": lambda _, marker: {"data/constants/model.pt": saved({"w": Marker(marker)})},
    "pickled weight": pickled_payload(WEIGHTS, "weight_9", True, saved),
    "pickled constant": pickled_payload(CONSTANTS, "tensor_9", True, saved),
    "opaque object": pickled_payload(CONSTANTS, "opaque_obj_0", True, pickle.dumps),
    "custom object": pickled_payload(CONSTANTS, "custom_obj_0", False, pickle.dumps),
    "library": lambda *_: {"data/aotinductor/model/model.wrapper.so": b""},
    "formula": formula(lambda code: code),
    "string in a formula": formula(lambda code: f"Max(Integer(2), {code!r})"),
    "name": name_of_an_input,
    "enum": structure("builtins.dict", json.dumps([{"__enum__": True, "fqn": "neighbour:Kind", "name": "A"}])),
    "factory": structure(
        "collections.defaultdict",
        {"default_factory_module": "neighbour", "default_factory_name": "Kind", "dict_context": ["y"]},
    ),
    "function": call("torch.os.mkdir"),
    "operator on a file": call("torch.ops.aten.from_file.default"),
}


@pytest.mark.parametrize("route", CODE)
def test_a_file_with_code_is_refused_before_any_of_it_runs(route, entries, tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    (tmp_path / "neighbour.py").write_text(mkdir(marker))
    monkeypatch.syspath_prepend(tmp_path)
    path = written(entries | CODE[route](entries, marker), tmp_path)
    for model in path, {"method": path}:
        with pytest.raises(TosacError, match=r"could run code from it: .* trust_pickle=True"):
            tosac.compile(model, target="portable")
    assert not marker.exists()


def test_a_pickle_inside_a_pickle_is_not_opened(entries, tmp_path):
    path = written(entries | {INPUTS: saved(saved(Marker(tmp_path / "marker")))}, tmp_path)
    with pytest.raises(TosacError, match="example inputs"):
        load_archive(path, trust_pickle=False)
    assert not (tmp_path / "marker").exists()


def test_guards_and_other_models_of_the_file_never_run(entries, tmp_path):
    marker = tmp_path / "marker"
    guarded = edited(entries, GRAPH, lambda content: content.update(guards_code=[mkdir(marker)]))
    other = {"models/other.json": entries[GRAPH], "data/sample_inputs/other.pt": saved(Marker(marker))}
    path = written(entries | guarded | other, tmp_path)
    torch.testing.assert_close(tosac.compile(path, target="portable").run(X), MODEL(X))
    with pytest.raises(TosacError, match="cannot be checked for other sizes"):
        tosac.compile(path, target="portable", sizes={"x": (5, 4)})
    assert not marker.exists()


def test_an_unknown_operator_is_named(entries, tmp_path):
    with pytest.raises(TosacError, match=r"calls mine\.blur\.default.*Import the package"):
        load_archive(written(entries | call("torch.ops.mine.blur.default")(entries, ""), tmp_path), trust_pickle=False)


def test_legacy_weights_that_are_only_tensors_load(entries, tmp_path):
    legacy = {"data/weights/model.pt": saved(dict(MODEL.named_parameters()))}
    torch.testing.assert_close(
        load_archive(written(entries | legacy, tmp_path), trust_pickle=False).module()(X), MODEL(X)
    )


def test_a_trusted_file_is_unpickled(entries, tmp_path):
    marker = tmp_path / "marker"
    path = written(entries | CODE["pickled weight"](entries, marker), tmp_path)
    with pytest.raises(SystemExit) as stop:
        main(["compile", str(path), "-t", "portable", "-o", str(tmp_path / "model.pte"), "--trust-pickle", "-q"])
    assert stop.value.code == 0 and marker.exists()


class Varied(nn.Module):
    def forward(self, x, extra, mode):
        rows = x.shape[0]
        with torch.no_grad():
            y = nn.functional.interpolate(x.T[None], scale_factor=1.5)[0, :, : max(rows // 2, 2)]
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,)) * rows**0.5
        return collections.OrderedDict(y=y + extra["the bias"][0].sum().item(), z=x.div(2, rounding_mode=mode))


@pytest.mark.parametrize("strict", [False, True])
def test_an_ordinary_file_loads_with_its_sizes_bodies_and_structures(strict, tmp_path):
    inputs = torch.randn(6, 4), {"the bias": [torch.randn(2)]}, "floor"
    shapes = [{0: torch.export.Dim.DYNAMIC}, {"the bias": [None]}, None]
    torch.export.save(torch.export.export(Varied(), inputs, dynamic_shapes=shapes, strict=strict), tmp_path / "m.pt2")
    loaded = load_archive(tmp_path / "m.pt2", trust_pickle=False)
    torch.testing.assert_close(loaded.module()(*inputs), Varied()(*inputs))
    assert str(loaded.graph) == str(torch.export.load(tmp_path / "m.pt2").graph)
