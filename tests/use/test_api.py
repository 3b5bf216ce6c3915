"""`tosac.compile` and the compiled object, as the public contract gives them."""

import io
import resource
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import exir_schema
import tosac

IMAGES = torch.randn(8, 3, 8, 6, generator=torch.Generator().manual_seed(0))
EXAMPLE = (IMAGES[:1],)


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1)).eval()


def saved(compiled, path):
    compiled.save(path)
    return path.read_bytes()


def assert_near(actual, expected):
    assert (actual - expected).norm() < 0.05 * expected.norm()


@pytest.fixture(scope="module")
def exported():
    return torch.export.export(network(), EXAMPLE)


@pytest.fixture(scope="module")
def compiled(exported):
    return tosac.compile(exported, calibration=[(image[None],) for image in IMAGES])


def test_every_form_of_model_and_data_gives_the_same_file(compiled, exported, tmp_path):
    torch.export.save(exported, tmp_path / "model.pt2")
    torch.save(IMAGES.double(), tmp_path / "data.pt")
    loader = DataLoader(TensorDataset(IMAGES, torch.arange(8)), batch_size=3)
    others = [
        tosac.compile(network(), EXAMPLE, "ETHOS-U85-256", loader, "INT8"),
        tosac.compile(str(tmp_path / "model.pt2"), calibration=tmp_path / "data.pt"),
    ]
    assert {saved(other, tmp_path / "other.pte") for other in others} == {saved(compiled, tmp_path / "first.pte")}


def test_run_takes_tensors_or_arrays(compiled):
    result = compiled.run(IMAGES[2:3])
    assert_near(result, network()(IMAGES[2:3]))
    assert torch.equal(compiled.run(IMAGES[2:3].numpy()), result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((IMAGES,), "shape"), ((), "arguments"), ((IMAGES[:1].long(),), "int64"), (("cat.jpg",), "tensor")],
)
def test_run_refuses_other_inputs(arguments, message, compiled):
    with pytest.raises(tosac.TosacError, match=message):
        compiled.run(*arguments)


class Structured(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2))

    def forward(self, pair, gain, *, offset):
        self.total.add_(offset)
        return {"mixed": pair[0] * gain - pair[1], "rest": (self.total * 2, None)}


def test_structure_and_state_are_the_models():
    a, b, offset = torch.randn(3, 2)
    program = torch.export.export(Structured(), ([a, b], 3.0), {"offset": offset})
    compiled, model = tosac.compile(program, target="portable"), Structured()
    results = [compiled.run([b, a], 3.0, offset=offset) for _ in range(2)]
    torch.testing.assert_close(results, [model([b, a], 3.0, offset=offset) for _ in range(2)])
    compiled.reset()
    torch.testing.assert_close(compiled.run([b, a], 3.0, offset=offset), results[0])


def test_channels_last_programs_calibrate_on_either_layout(exported, tmp_path):
    nhwc = IMAGES.permute(0, 2, 3, 1)
    first, second = (tosac.compile(exported, calibration=data, channels_last_io=True) for data in (IMAGES, nhwc))
    assert saved(first, tmp_path / "a.pte") == saved(second, tmp_path / "b.pte")
    assert_near(first.run(nhwc[:1]), network()(*EXAMPLE).permute(0, 2, 3, 1))


def test_only_a_quantized_program_needs_calibration(exported):
    with pytest.raises(tosac.AccuracyError, match="No calibration data"):
        tosac.compile(exported)
    with pytest.warns(tosac.AccuracyWarning, match="No calibration data"):
        tosac.compile(exported, accept_loss=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "No calibration data")
        tosac.compile(exported, target="TOSA-1.0+FP")


@pytest.mark.parametrize("keyword", ["calibration", "evaluation"])
def test_bad_samples_come_through_the_pipeline(keyword, exported):
    with pytest.raises(tosac.TosacError, match=f"item 1 of the {keyword} data: .*NaN"):
        tosac.compile(exported, **{"calibration": IMAGES, keyword: [EXAMPLE, (IMAGES[:1] * torch.nan,)]})


class Sorting(nn.Module):
    def forward(self, x):
        return x.relu().topk(2).values


def test_errors_of_lower_layers_are_tosac_errors():
    with pytest.raises(tosac.TosacError, match=r"topk.*test_api\.py:\d+"):
        tosac.compile(Sorting(), EXAMPLE, calibration=IMAGES, fallback=False)


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm2d(3)])
def test_a_program_exported_in_training_mode(layer):
    with pytest.raises(tosac.TosacError, match=r"training mode.*eval\(\)"):
        tosac.compile(torch.export.export(layer, EXAMPLE), calibration=IMAGES)


def test_threads_do_not_disturb_each_other(tmp_path):
    def build(seed):
        target = ("ethos-u55-128", "ethos-u85-256", "TOSA-1.0+FP", "portable")[seed]
        compiled = tosac.compile(network_of[seed], EXAMPLE, target, IMAGES)
        return saved(compiled, tmp_path / f"{seed}.pte"), compiled.run(*EXAMPLE).tolist()

    network_of = [network(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(build, range(4))) == list(map(build, range(4)))


def test_a_full_disk_leaves_the_old_file(compiled, tmp_path):
    (path := tmp_path / "model.pte").write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(tosac.TosacError, match=r"Cannot write .*model.pte.*Free some space"):
            compiled.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"model.pte": b"old"}


def test_save_makes_folders(compiled, tmp_path):
    compiled.save(tmp_path / "à livrer" / "model.pte")
    (delegate,) = exir_schema.read_program(tmp_path / "à livrer" / "model.pte").method().delegates
    assert delegate.id == "EthosUBackend"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_goes_to_a_terminals_standard_error_only(exported, monkeypatch, capfd):
    tosac.compile(exported, calibration=IMAGES)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")

    def samples():
        yield from IMAGES
        deadline = time.monotonic() + 10
        while "calibration sample 8" not in terminal.getvalue():  # another thread draws the bar
            assert time.monotonic() < deadline
            time.sleep(0.01)

    tosac.compile(exported, calibration=samples())
    assert capfd.readouterr().out == ""
