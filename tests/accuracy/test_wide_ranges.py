"""Sums of squares, magnitudes and their logarithms keep their relative precision on the NPU."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tosac_tests.judging import U55, U85, net, on_cpu, on_unseen, sqnr_db
from tosac_tests.sounds import mel_bands, voice

SIZE, HOP, BINS = 64, 32, 33
WINDOW, BANDS = torch.hann_window(SIZE), mel_bands(BINS, 8)
BASIS = torch.view_as_real(torch.fft.rfft(torch.diag(WINDOW))).permute(2, 1, 0).reshape(-1, 1, SIZE)
both_npus = pytest.mark.parametrize("target", [U55, U85])


def spectrum(wave):
    return torch.stft(wave, SIZE, HOP, window=WINDOW, return_complex=True)


def power(wave):
    real, imaginary = F.conv1d(wave[:, None], BASIS, stride=HOP).chunk(2, 1)
    return real * real + imaginary.square()


def frames(wave):
    return wave.reshape(1, -1, 50)


def whispers(wave):
    logs = (BANDS @ spectrum(wave)[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
    return (torch.maximum(logs, logs.max() - 8) + 4) / 4


# Each is positive, and is judged by its relative error.
AMOUNTS = {
    "magnitude": lambda x: power(x).sqrt(),
    "abs": lambda x: spectrum(x).abs(),
    "hypot": lambda x: torch.hypot(*torch.view_as_real(spectrum(x)).unbind(-1)),
    "norm of pairs": lambda x: torch.view_as_real(spectrum(x)).norm(dim=-1),
    "power law": lambda x: (power(x) + 1e-9) ** 0.15,
    "root mean square": lambda x: frames(x).square().mean(-1).sqrt(),
    "pooled": lambda x: F.avg_pool1d(power(x), 3, 2).sqrt(),
    "3-norm": lambda x: frames(x).abs().pow(3).sum(-1).pow(1 / 3),
    "weighted by bin": lambda x: (power(x) * torch.linspace(0.5, 2, BINS)[:, None]).sum(1).sqrt(),
    "share of a band": lambda x: power(x)[:, 20:].sum(1) / power(x)[:, 16:].sum(1),
}
# Each is a logarithm, so its absolute error is relative error.
LEVELS = {
    "log-mel": lambda x: (BANDS @ power(x) + 1e-8).log(),
    "log-mel of magnitudes": lambda x: (spectrum(x).abs().mT @ BANDS.T).clamp(min=1e-6).log(),
    "bands by convolution": lambda x: F.conv1d(power(x), BANDS[..., None], torch.full((8,), 1e-7)).log(),
    "decibels": lambda x: torch.fft.rfft(frames(x) * torch.hann_window(50)).abs().square().add(1e-8).log10(),
    "energy": lambda x: (frames(x) ** 2).sum(-1).log(),
    "whisper's": lambda x: 4 * whispers(x),
}


def loud_and_quiet(function, target):
    """Calibration hears only the loud voice."""
    model, loudness = net(lambda _, x: function(x)), iter([1, 0.5, 0.25])
    return on_unseen(model, lambda: (voice(800),), target, lambda: (voice(800, next(loudness)),), fallback=False)


@both_npus
@pytest.mark.parametrize("name", AMOUNTS)
def test_small_amounts_are_as_precise_as_large_ones(name, target):
    _, want, got = loud_and_quiet(AMOUNTS[name], target)
    assert ((got - want).abs() / want).flatten(1).quantile(0.75, dim=1).max() < 0.1
    assert sqnr_db(want[0], got[0]) > 35


@both_npus
@pytest.mark.parametrize("name", LEVELS)
def test_low_levels_are_as_precise_as_high_ones(name, target):
    _, want, got = loud_and_quiet(LEVELS[name], target)
    assert (got - want).abs().flatten(1).quantile(0.75, dim=1).max() < 0.1


@both_npus
def test_silence_and_a_clipped_input_give_what_they_should(target):
    waves = iter([torch.zeros(1, 800), 0.2 * voice(800).sign(), voice(800)])
    model = net(lambda _, x: (BANDS @ power(x) + 1e-4).log())
    _, want, got = on_unseen(model, lambda: (voice(800),), target, lambda: (next(waves),))
    assert (got - want).abs().max() < 0.1


def test_a_power_that_is_also_returned_or_read_by_a_layer():
    model = net(lambda m, x: ((p := power(x)), p.sqrt(), m.mix(p)), mix=nn.Conv1d(BINS, 4, 1))
    _, want, got = on_unseen(model, lambda: (voice(800),), U55, fallback=False)
    assert sqnr_db(want[0][..., 20:, :], got[0][..., 20:, :]) > 20
    assert sqnr_db(want[1], got[1]) > 50 and sqnr_db(want[2], got[2]) > 20


def test_a_chain_crosses_the_cpu_without_losing_bits():
    model = net(lambda _, x: (power(x) + (x[:, :24] / 1e4).topk(24).values.square()[:, None]).sqrt()[:, 20:])
    compiled, want, got = on_unseen(model, lambda: (voice(800),), U85)
    assert len(compiled.partitions) == 2 and sqnr_db(want, got) > 25


def test_a_chain_with_no_such_form_is_left_in_float_whole():
    """Products of two spectra can be negative."""

    def cross_level(_, x, y):
        (a, b), (c, d) = (F.conv1d(wave[:, None], BASIS, stride=HOP).chunk(2, 1) for wave in (x, y))
        return (BANDS @ (a * c + b * d).abs() + 1e-8).log()

    compiled, want, got = on_unseen(net(cross_level), lambda: (voice(800), voice(800)), U85)
    assert {"mul", "add", "log"} <= on_cpu(compiled).keys()
    assert (got - want).abs().quantile(0.75) < 0.1


@both_npus
def test_layers_read_16_bits_where_some_samples_are_far_quieter(target):
    layers = nn.Conv1d(1, 16, 9, 4, bias=False), nn.ReLU(), nn.Conv1d(16, 16, 3, bias=False)
    loudness = iter([1, 0.01] * 4)
    _, want, got = on_unseen(
        nn.Sequential(*layers).eval(),
        lambda: (voice(1600, next(loudness))[None],),
        target,
        lambda: (voice(1600, 0.01)[None],),
    )
    assert sqnr_db(want, got) > 25
