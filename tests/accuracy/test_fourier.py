"""Fourier transforms and complex arithmetic, as real products."""

import pytest
import torch
from torch import fft

import tosac
from tosac_tests.judging import FP, U55, U85, net, on_cpu, on_unseen, scores

WINDOW, TURN = torch.hann_window(16), torch.polar(torch.rand(9) + 0.5, torch.arange(9.0))


def stft(x, **options):
    return torch.stft(x, 16, **{"hop_length": 4, "window": WINDOW, "return_complex": True} | options)


def parts(z):
    return z.real, z.imag


FUNCTIONS = {
    "rfft": lambda x: parts(fft.rfft(x)),
    "rfft, odd and cut": lambda x: torch.view_as_real(fft.rfft(x, 15, norm="ortho")),
    "rfft down": lambda x: fft.rfft(x.reshape(8, 12), dim=0, norm="forward").abs(),
    "round trip": lambda x: fft.irfft(fft.rfft(x.reshape(6, 16)) * TURN),
    "irfft, odd": lambda x: fft.irfft(torch.complex(x[:, :8], x[:, 8:16]), 15),
    "irfft of a real spectrum": lambda x: fft.irfft(x[:, :9]),
    "fft": lambda x: parts(fft.ifft(fft.fft(x[:, :12]).conj() + 1j)),
    "two axes": lambda x: (fft.irfft2(2 * fft.rfft2(x.reshape(2, 6, 8))), fft.fft2(x.reshape(8, 12)).real),
    "convolution": lambda x: fft.irfft(fft.rfft(x[0]) * fft.rfft(x[1])),
    "stft": lambda x: parts(stft(x)),
    "stft in pairs": lambda x: stft(x[0], return_complex=False, center=False, normalized=True),
    "stft with a short window": lambda x: stft(x, win_length=11, window=WINDOW[2:13], onesided=False).abs(),
    "istft": lambda x: torch.istft((z := stft(x)) * z.abs().sigmoid(), 16, 4, window=WINDOW),
    "istft to a length": lambda x: torch.istft(stft(x[0], hop_length=8), 16, 8, window=WINDOW, length=41),
    "polar": lambda x: parts(torch.polar(x[0].abs(), x[1]) - torch.exp(1j * x[0]) / 2),
    "moves and sums": lambda x: parts(torch.cat((z := fft.rfft(x)).chunk(2), 1).flip(1)[:, 3:9] + z.mean()),
    "quotient": lambda x: parts(fft.rfft(x[:, :8]) / torch.complex(x[:, :5].abs() + 2, x[:, 5:10])),
    "matrix product": lambda x: parts(fft.rfft(x[:, :16]) @ torch.outer(TURN, TURN[:3]).sin()),
}


@pytest.mark.filterwarnings("ignore:stft with return_complex")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_transforms_compile_whole(name):
    model = net(lambda _, x: FUNCTIONS[name](x))
    for target, least_db in (U55, 25), (U85, 25), (FP, 100), ("portable", 100):
        options = {} if target == "portable" else {"fallback": False}
        _, want, got = on_unseen(model, lambda: (torch.randn(2, 48),), target, **options)
        assert min(scores(want, got)) > least_db, target


def test_an_angle():
    _, want, got = on_unseen(net(lambda _, x: fft.rfft(x)[:, 1:-1].angle()), lambda: (torch.randn(2, 48),), FP)
    assert min(scores(want, got)) > 80


@pytest.mark.parametrize(
    "function",
    [lambda x: fft.rfft(x.tanh()).abs(), lambda x: fft.rfft(x.tanh()).real.tanh(), lambda x: stft(x.tanh())],
    ids=["long", "long, in parts", "complex output"],
)
def test_the_cpus_kernel_takes_long_transforms_and_complex_outputs(function):
    compiled, want, got = on_unseen(
        net(lambda _, x: function(x)), lambda: (torch.randn(1, 2048) / 30,), U55, cpu="portable"
    )
    assert "aten::_fft_r2c.out" in compiled.report.cpu_kernels and "tanh" not in on_cpu(compiled)
    assert (want - got).abs().square().sum() < 1e-2 * want.abs().square().sum()


def test_a_transform_with_neither_kernel_nor_room_is_refused():
    with pytest.raises(tosac.TosacError, match=r"irfft.*16,777,216 weights: use shorter frames"):
        tosac.compile(net(lambda _, x: fft.irfft(fft.rfft(x))), (torch.randn(16000),), "portable")


def test_a_transform_counts_as_itself_and_not_as_its_reader():
    def spectrum(model, audio):
        return torch.stft(audio, 64, 32, window=model.window, center=False, return_complex=True).abs()

    torch.manual_seed(0)
    model, audio = net(spectrum, window=torch.hann_window(64)), torch.randn(8, 1024)
    plain, in_float = (tosac.compile(model, (audio[:1],), U55, audio, overrides=to) for to in ({}, {"stft": "float"}))
    assert {each.operator for each in plain.report.operators if each.cycles} == {"stft", "abs"}
    assert on_cpu(plain) == {} and list(on_cpu(in_float)) == ["stft"]
