"""Small models of sensors, recurrences and anomaly scores, in which a part of the result is easily lost.

`SENSORS` maps a name to a function that builds its `Sensor`. `measured` compiles one and judges each part.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

import tosac
from tosac_tests.judging import net, sqnr_db

Draw = Callable[[], tuple[Tensor, ...]]


def _each_output(result: object) -> dict[str, Tensor]:
    return {f"output {number}": leaf for number, leaf in enumerate(tree_leaves(result))}


@dataclass(frozen=True)
class Sensor:
    model: nn.Module
    draw: Draw
    parts: Callable[..., dict[str, Tensor]] = _each_output
    """The pieces of a result that must each be right, less any known offset."""
    calibration: int = 32
    calls: int = 16
    unseen: Draw | None = None
    """The inputs on which it is judged, if they are unlike those of calibration."""


SENSORS: dict[str, Callable[[], Sensor]] = {}


def _sensor(build: Callable[[], Sensor]) -> Callable[[], Sensor]:
    @cache
    def seeded() -> Sensor:
        torch.manual_seed(0)
        return build()

    SENSORS[build.__name__] = seeded
    return seeded


def compiled_for(sensor: Sensor, target: str, **options: object) -> tosac.CompiledModel:
    torch.manual_seed(1)
    samples = [sensor.draw() for _ in range(sensor.calibration)]
    return tosac.compile(copy.deepcopy(sensor.model).eval(), samples[0], target, samples, **options)


def measured(sensor: Sensor, target: str) -> tuple[tosac.CompiledModel, dict[str, float]]:
    """The SQNR of each part of the payload's results, on unseen inputs. Labels count as numbers."""
    compiled, model = compiled_for(sensor, target), copy.deepcopy(sensor.model).eval()
    torch.manual_seed(2)
    calls = [(sensor.unseen or sensor.draw)() for _ in range(sensor.calls)]
    with torch.no_grad():
        wanted, given = ([sensor.parts(run(*call)) for call in calls] for run in (model, compiled.simulate))
    return compiled, {
        name: sqnr_db(*(torch.stack([parts[name] for parts in side]).double() for side in (wanted, given)))
        for name in wanted[0]
    }


def _batch(draw: Draw, count: int) -> Tensor:
    return torch.cat([draw()[0] for _ in range(count)])


def tones(channels: int, length: int) -> Tensor:
    """Slow sines of about unit power with a little noise, as (1, channels, length)."""
    cycles, phases = 8 * torch.rand(3, channels, 1), torch.rand(3, channels, 1)
    waves = torch.sin(math.tau * (cycles * torch.linspace(0, 1, length) + phases))
    return 0.8 * waves.sum(0, keepdim=True) + 0.05 * torch.randn(channels, length)


def photo(side: int) -> Tensor:
    smooth = F.interpolate(torch.rand(1, 3, side // 8, side // 8), scale_factor=8, mode="bilinear")
    return torch.lerp(smooth, torch.rand_like(smooth), 0.1)


def dense(*sizes: int) -> nn.Sequential:
    return nn.Sequential(*[each for pair in pairwise(sizes) for each in (nn.Linear(*pair), nn.ReLU())][:-1])


def halving(rank: int, *channels: int) -> list[nn.Module]:
    """Convolutions of stride 2 over one or two axes, each with its batch norm and ReLU."""
    conv, norm, size = (nn.Conv1d, nn.BatchNorm1d, 5) if rank == 1 else (nn.Conv2d, nn.BatchNorm2d, 3)
    return [each for a, b in pairwise(channels) for each in (conv(a, b, size, 2, size // 2), norm(b), nn.ReLU())]


def with_statistics(model: nn.Module, draw: Draw) -> nn.Module:
    """Its batch norms take the means and variances of real inputs."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(_batch(draw, 32))
    return model.eval()


def _reconstruction_error(autoencoder: nn.Module, draw: Draw) -> nn.Module:
    data, optimizer = _batch(draw, 512), torch.optim.Adam(autoencoder.parameters(), 5e-3)
    with torch.enable_grad():
        for rows in torch.randint(512, (600, 32)):
            optimizer.zero_grad()
            F.mse_loss(autoencoder(data[rows]), data[rows]).backward()
            optimizer.step()
    return net(lambda m, x: (m.autoencoder(x) - x).square().mean(1), autoencoder=autoencoder)


@_sensor
def autoencoder_score() -> Sensor:
    """The error in spectra of -10 to -70 dB is a third of a decibel."""
    slope = torch.linspace(-10, -70, 64)
    shapes = torch.cos(torch.outer(torch.arange(1.0, 5), torch.linspace(0, math.pi, 64)))

    def draw() -> tuple[Tensor]:
        return (slope + 3 * torch.randn(1, 4) @ shapes + 0.3 * torch.randn(64),)

    model = net(lambda m, x: m.slope + 4 * m.layers((x - m.slope) / 4), layers=dense(64, 32, 8, 32, 64), slope=slope)
    return Sensor(_reconstruction_error(model, draw), draw)


@_sensor
def score_calibrated_healthy() -> Sensor:
    """Calibration sees only a machine's hum. Then it knocks."""
    time = torch.arange(64.0)

    def hum() -> tuple[Tensor]:
        waves = ((0.8 + 0.4 * torch.rand(())) * torch.sin(math.tau * (n * time / 64 + torch.rand(()))) for n in (3, 7))
        return (sum(waves, 0.1 * torch.randn(1, 64)),)

    def knock() -> tuple[Tensor]:
        since = time - torch.randint(40, ())
        ringing = torch.where(since < 0, 0, torch.exp(-since / 12) * torch.cos(2.4 * since))
        return (hum()[0] + torch.empty(()).uniform_(0.5, 2) * ringing,)

    return Sensor(_reconstruction_error(dense(64, 32, 8, 32, 64), hum), hum, unseen=knock)


@_sensor
def patch_bank_cdist() -> Sensor:
    """How far each of 64 patches is from the nearest of 256 remembered ones."""

    def draw() -> tuple[Tensor]:
        return (photo(64),)

    def body(m: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
        nearest = torch.cdist(m.features(x)[0].flatten(1).T, m.bank).amin(1)
        return nearest.view(8, 8), nearest.max()

    features = with_statistics(nn.Sequential(*halving(2, 3, 16, 32, 32)), draw)
    bank = features(_batch(draw, 4)).detach().permute(0, 2, 3, 1).flatten(0, 2)
    return Sensor(net(body, features=features, bank=bank), draw, lambda y: dict(zip(("map", "score"), y, strict=True)))


# The level and the swing of pressure, temperature, humidity and three accelerations.
WEATHER = torch.tensor([[1013, 21, 45, 0, 0, 1], [6, 4, 12, 0.2, 0.2, 0.2]])


@_sensor
def raw_window_batchnorm() -> Sensor:
    def draw() -> tuple[Tensor]:
        return (WEATHER[0, :, None] + WEATHER[1, :, None] * tones(6, 48),)

    model = nn.Sequential(nn.BatchNorm1d(6), *halving(1, 6, 16, 16), nn.Flatten(), nn.Linear(192, 8))
    return Sensor(with_statistics(model, draw), draw)


def rare_head(features: int, common: int, rare: int, logit: float = -8) -> nn.Linear:
    head = nn.Linear(features, common + rare)
    head.weight.data *= 2
    head.bias.data[common:] = logit
    return head


@_sensor
def ecg_rare_labels() -> Sensor:
    """Sixty of 75 diagnoses have probabilities near 0.0003."""

    def draw() -> tuple[Tensor]:
        beats = torch.cos(math.pi * (torch.arange(1000) / torch.randint(60, 100, ()) + torch.rand(()))) ** 200
        return (torch.randn(12, 1) * beats + 0.2 * tones(12, 1000),)

    features = [*halving(1, 12, 16, 32, 32), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.BatchNorm1d(32)]
    model = with_statistics(nn.Sequential(*features, rare_head(32, 15, 60), nn.Sigmoid()), draw)
    return Sensor(model, draw, lambda y: {"common": y[:, :15], "rare": y[:, 15:]})


@_sensor
def magnitude_and_phase() -> Sensor:
    """Frames that differ by 30 dB in loudness are masked in polar form. Much calibration meets many faint bins."""
    harmonics = torch.arange(1.0, 13)[:, None]

    def draw() -> tuple[Tensor]:
        turns = torch.empty(()).uniform_(2, 5) * harmonics * torch.linspace(0, 1, 256) + torch.rand(12, 1)
        voice = (torch.sin(math.tau * turns) / harmonics).sum(0) + 0.02 * torch.randn(1, 256)
        return (voice * 0.03 ** torch.rand(()),)

    def body(m: nn.Module, x: Tensor) -> Tensor:
        bins = torch.fft.rfft(x)
        magnitude = (bins.real.square() + bins.imag.square()).clamp(min=1e-7).sqrt()
        phase = torch.atan2(bins.imag + 1e-7, bins.real + 1e-7)
        return torch.fft.irfft(m.mask(magnitude).sigmoid() * magnitude * torch.exp(1j * phase))

    return Sensor(net(body, mask=dense(129, 32, 129)), draw, calibration=128)


@_sensor
def phase_of_iq() -> Sensor:
    """It is judged on the circle, since the angle jumps at pi."""
    model = net(lambda _, q, i: torch.atan2(q, i))
    return Sensor(model, lambda: tuple(torch.randn(2, 1, 256)), lambda y: {"cosine": y.cos(), "sine": y.sin()})


MAINS = {"volts": (230, 2), "hertz": (50, 0.03), "amperes": (5, 1.5), "watts": (1200, 400)}
MAINS_LEVELS, MAINS_SWINGS = torch.tensor(list(MAINS.values())).T


def mains_parts(y: Tensor) -> dict[str, Tensor]:
    return {name: y[:, index] - MAINS_LEVELS[index] for index, name in enumerate(MAINS)}


@_sensor
def instance_normalized_forecast() -> Sensor:
    """Each series is standardized by its own window, forecast, and brought back to its unit."""

    def body(m: nn.Module, x: Tensor) -> Tensor:
        level = x.mean(-1, keepdim=True)
        swing = torch.sqrt(x.var(-1, correction=0, keepdim=True) + 1e-5)
        tokens = F.gelu(m.embed(((x - level) / swing).unfold(-1, 16, 8)))
        return level + swing * 4 * m.head(tokens.flatten(2))

    model = net(body, embed=nn.Linear(16, 16), head=nn.Linear(176, 24))
    return Sensor(model, lambda: (MAINS_LEVELS[:, None] + MAINS_SWINGS[:, None] * tones(4, 96),), mains_parts)


@_sensor
def bilstm_projected() -> Sensor:
    """17,000 weights are used in 96 steps."""
    lstm = nn.LSTM(8, 32, 2, batch_first=True, bidirectional=True, proj_size=12)
    model = net(lambda m, x, *first: m.lstm(x, first), lstm=lstm)
    return Sensor(
        model, lambda: (tones(8, 24).mT.contiguous(), torch.randn(4, 1, 12) / 5, torch.randn(4, 1, 32)), calls=4
    )


def never_forgetting(input_biases: Tensor, cells: int) -> None:
    """Makes an LSTM's first cells admit nearly one in each step, and keep it."""
    input_biases.data.view(4, -1)[:3, :cells] = torch.tensor([[3.0], [9.0], [2.0]])


@_sensor
def lstm_cell_grows() -> Sensor:
    """In a stream, four cells grow to hundreds, and the others stay below one."""
    cell = nn.LSTMCell(8, 32)
    never_forgetting(cell.bias_ih, 4)

    def body(m: nn.Module, x: Tensor) -> Tensor:
        hidden, cells = m.cell(x, (m.hidden, m.cells))
        m.hidden.copy_(hidden)
        m.cells.copy_(cells)
        return hidden

    model = net(body, cell=cell, hidden=torch.zeros(1, 32), cells=torch.zeros(1, 32))
    return Sensor(model, lambda: (torch.randn(1, 8),), lambda y: {"growing": y[:, :4], "ordinary": y[:, 4:]}, 400, 200)


@_sensor
def segmenter_bytes_to_bytes() -> Sensor:
    """Nineteen classes are enlarged eight times before their argmax."""

    def draw() -> tuple[Tensor]:
        return ((255 * photo(96)).byte().permute(0, 2, 3, 1).contiguous(),)

    def body(m: nn.Module, x: Tensor) -> Tensor:
        scores = m.layers(x.permute(0, 3, 1, 2) / 255)
        return F.interpolate(scores, scale_factor=8, mode="bilinear").argmax(1).byte()

    layers = nn.Sequential(*halving(2, 3, 16, 32, 32), nn.Conv2d(32, 19, 1))
    return Sensor(with_statistics(net(body, layers=layers), draw), draw, calls=4)


@_sensor
def event_bag() -> Sensor:
    """Up to twelve event codes are averaged, and joined with readings."""

    def draw() -> tuple[Tensor, Tensor]:
        count = int(torch.randint(2, 13, ()))
        return F.pad(torch.randint(1, 200, (1, count)), (0, 12 - count)), torch.randn(1, 6)

    def body(m: nn.Module, codes: Tensor, readings: Tensor) -> Tensor:
        return m.layers(torch.cat([m.bag(codes), readings], 1))

    return Sensor(net(body, bag=nn.EmbeddingBag(200, 16, padding_idx=0), layers=dense(22, 32, 8)), draw)
