"""`io` by port, tied ports, and images that arrive as pixels."""

import pytest
import torch
from torch import nn

import tosac
from tosac import TosacError
from tosac.cli.arguments import parse_io, parse_normalizations, parse_sizes
from tosac_tests.judging import as_stored, run_both, sqnr_db

U55, U85 = "ethos-u55-128", "ethos-u85-256"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(8, 32), nn.Linear(32, 4)

    def forward(self, x, hidden):
        hidden = self.cell(x, hidden)
        return self.head(hidden), hidden


def steps(model, count):
    hidden = torch.zeros(1, 32)
    for x in torch.randn(count, 1, 8):
        yield x, hidden
        hidden = model(x, hidden)[1].detach()


def as_float(y, port):
    return (y.float() - port.zero_point) * port.scale


def test_each_port_has_its_own_type():
    model = Step().eval()
    samples = list(steps(model, 32))
    compiled = tosac.compile(model, samples[0], U55, samples, io={"*": "int16", "x": "UINT8", "output0": "float"})
    report = compiled.report
    assert [port.dtype for port in (*report.inputs, *report.outputs)] == ["uint8", "int16", "float32", "int16"]
    inputs = list(steps(model, 5))[-1]
    scores, hidden = run_both(compiled, *(as_stored(x, p, False) for x, p in zip(inputs, report.inputs, strict=True)))
    assert min(map(sqnr_db, model(*inputs), (scores, as_float(hidden, report.outputs[1])))) > 30


@pytest.mark.parametrize(
    ("io", "dtype"), [({}, "int8"), ({"hidden": "int16"}, "int16"), ({"hidden": "uint8"}, "uint8")]
)
def test_a_tied_output_can_be_fed_back_as_it_is(io, dtype):
    model = Step().eval()
    samples = list(steps(model, 64))
    compiled = tosac.compile(model, samples[0], U85, samples, io={"output1": "hidden", **io})
    entering, leaving = compiled.report.inputs[1], compiled.report.outputs[1]
    assert (entering.dtype, entering.scale, entering.zero_point) == (dtype, leaving.scale, leaving.zero_point)
    stored, wanted, got = as_stored(torch.zeros(1, 32), entering, False), [], []
    for x, hidden in steps(model, 24):
        scores, stored = run_both(compiled, x, stored)
        wanted.append(model(x, hidden)[0].detach())
        got.append(scores)
    assert sqnr_db(torch.stack(wanted), torch.stack(got)) > 30


def test_a_value_passes_between_methods_as_integers():
    encoder, decoder = nn.Linear(8, 16).eval(), nn.Linear(16, 4).eval()
    xs = torch.randn(64, 1, 8)
    methods = {"encode": (encoder, (xs[0],)), "decode": (decoder, (torch.zeros(1, 16),))}
    calibration = [("encode", xs), ("decode", encoder(xs[:16]).detach())]
    compiled = tosac.compile(methods, target=U55, calibration=calibration, io={"encode.output0": "decode.input"})
    passed = compiled.methods["encode"](x := torch.randn(1, 8))
    assert passed.dtype == torch.int8
    assert sqnr_db(decoder(encoder(x)).detach(), compiled.methods["decode"](passed)) > 30


def normalized(pixels):
    return (pixels / 255 - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


@pytest.mark.parametrize(("target", "padding", "nhwc"), [(U55, 1, True), (U85, 0, False)])
def test_a_camera_s_pixels_are_normalized_by_the_program(target, padding, nhwc):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=padding), nn.ReLU(), nn.Conv2d(8, 4, 1)).eval()
    first, *images = torch.randint(256, (17, 1, 3, 12, 12), dtype=torch.uint8)
    samples = list(map(normalized, images))
    compiled = tosac.compile(
        model, (samples[0],), target, samples, normalize={"input": (MEAN, STD)}, channels_last_io=nhwc, fallback=False
    )
    (port,) = compiled.report.inputs
    assert (port.dtype, port.zero_point, port.scale) == ("uint8", 0, pytest.approx(1 / 255))
    got = run_both(compiled, first.permute(0, 2, 3, 1).contiguous() if nhwc else first)
    assert sqnr_db(model(normalized(first)).detach(), got.permute(0, 3, 1, 2) if nhwc else got) > 33
    assert (compiled.report.reference, compiled.report.warnings) == ("eager", [])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"io": {"h": "int8"}}, "io names 'h', which is no input or output. They are x, hidden, output0, output1"),
        ({"io": {"x": "int7"}}, "Unknown I/O type for x 'int7'.* may also name the input"),
        ({"io": {"hidden": "output1"}}, "Tie an output to the input"),
        ({"io": {"output1": "hidden", "hidden": "float"}}, "hidden and output1 are tied"),
        ({"io": {"x": "int8"}, "target": "portable"}, "io has no effect"),
        ({"normalize": {"x": (0.5, 0.5)}, "target": "portable"}, "normalize has no effect"),
        ({"normalize": {"x": (0.5, 0.5)}, "io": {"x": "int8"}}, "no other type"),
        ({"normalize": {"output0": (0.5, 0.5)}}, "can be no output"),
        ({"normalize": {"x": (0.5, 0)}}, "positive standard deviation"),
        ({"normalize": {"x": 0.5}}, "positive standard deviation"),
        ({"normalize": {"x": (MEAN, STD)}}, "8 channels on axis 1, but its normalization has 3"),
    ],
)
def test_mistakes_get_a_clear_error(keywords, message):
    with pytest.raises(TosacError, match=message):
        tosac.compile(Step().eval(), (torch.zeros(1, 8), torch.zeros(1, 32)), **keywords)


def test_a_port_goes_by_its_name_in_forward():
    class Camel(nn.Module):
        def forward(self, rawImage):
            return rawImage * 2

    x = torch.randn(1, 8)
    assert tosac.compile(Camel().eval(), (x,), U55, [x], io={"rawImage": "uint8"}).report.inputs[0].dtype == "uint8"


def test_an_integer_input_cannot_get_another_type():
    with pytest.raises(TosacError, match="input is int64 in the model"):
        tosac.compile(nn.Embedding(4, 4).eval(), (torch.arange(4),), io={"input": "int8"})


def test_the_flags_say_the_same():
    assert parse_io(["int8", "output1=hidden"]) == {"*": "int8", "output1": "hidden"}
    assert parse_sizes(["x=1x16", "y=2", "x=1x64"]) == {"x": [(1, 16), (1, 64)], "y": [(2,)]}
    assert parse_normalizations(["image=0.5/0.1,0.2,0.3"]) == {"image": ([0.5], [0.1, 0.2, 0.3])}
    with pytest.raises(TosacError, match="not a mean and a standard deviation"):
        parse_normalizations(["image=0.5"])
