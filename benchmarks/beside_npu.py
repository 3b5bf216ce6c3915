"""A keyword spotter with its log-mel front end, and a detector with its suppression, as plain C on the virtual board.

The spotter is MLPerf Tiny's DS-CNN, untrained, after a 512-point `stft`, 40 mel bands, a logarithm and 10 cepstral
coefficients. It hears a second of speech from espeak-ng. The detector is that of examples/detector.py.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import models
import numpy as np
import torch
from task import predictions, sqnr_db
from tasks_speech import RATE, sentences, spoken
from torch import nn
from torch.utils._pytree import tree_leaves

import tosac
from tosac.emulation import virtual_board
from tosac_tests.sounds import mel_bands

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import detector

U55, SIZE, HOP, BANDS, COEFFICIENTS = "ethos-u55-128", 512, 320, 40, 10
SETTINGS = [("cortex-m4", "auto"), (U55, "auto"), (U55, "portable")]


class Spotter(nn.Module):
    def __init__(self, clips):
        super().__init__()
        turns = (torch.arange(BANDS)[:, None] + 0.5) * torch.arange(COEFFICIENTS) * math.pi / BANDS
        self.register_buffer("window", torch.hann_window(SIZE))
        self.register_buffer("bands", mel_bands(SIZE // 2 + 1, BANDS))
        self.register_buffer("cosines", turns.cos() * math.sqrt(2 / BANDS))
        self.layers = models.build("ds_cnn")[0]
        for norm in (each for each in self.modules() if isinstance(each, nn.BatchNorm2d)):
            norm.reset_running_stats()
        with torch.no_grad():
            self.train()(torch.cat(clips))
        self.eval()

    def forward(self, wave):
        power = torch.stft(wave, SIZE, HOP, window=self.window, center=False, return_complex=True).abs() ** 2
        return self.layers(((self.bands @ power + 1e-3).log().mT @ self.cosines)[:, None])


def spotter():
    clips = [clip[None] for wave in spoken(sentences(16)) for clip in wave[: 3 * RATE].split(RATE) if len(clip) == RATE]
    clips = [clip + 0.003 * torch.randn(RATE) for clip in clips]
    return Spotter(clips[:32]), [(clip,) for clip in clips[:32]], [(clip,) for clip in clips[32:]]


def trained_detector():
    calibration, unseen = ([(image,) for image in detector.scenes(count)[0].split(1)] for count in (32, 16))
    return detector.train(detector.Detector(), 200), calibration, unseen


def row(model, calibration, unseen, target, cpu, shows_layers):
    compiled = tosac.compile(model, calibration[0], target, calibration, runtime="none", cpu=cpu)
    with tempfile.TemporaryDirectory() as place:
        compiled.save_firmware(folder := Path(place, "model"))
        with virtual_board(folder) as board:
            board.self_test()
            calls, sizes = [board.run(sample) for sample in unseen[:4]], board.sizes
    for sample, call in zip(unseen, calls, strict=False):
        pairs = zip(tree_leaves(compiled.run(*sample)), call.outputs, strict=True)
        assert all(np.array_equal(*pair) for pair in pairs), "the firmware differs from compiled.run"
    for layer in calls[0].layers * shows_layers:
        print(f"    {layer.instructions:11,}  {layer.name}")
    first = [predictions(lambda x, f=f: tree_leaves(f(x))[0], unseen) for f in (model, compiled.run)]
    figures = sizes.code + sizes.program, compiled.report.memory.flash, sizes.ram, calls[0].instructions
    return [*(f"{each:,}" for each in (*figures, compiled.report.speed.cycles)), f"{sqnr_db(*first):.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", action="store_true", help="also list the instructions of each layer")
    shows_layers = parser.parse_args().layers
    print("| Model | Target | cpu | Flash | The report's | RAM | CPU instructions | Estimated cycles | dB |")
    for make, settings in (spotter, SETTINGS), (trained_detector, SETTINGS[:2]):
        torch.manual_seed(0)
        case = make()
        for setting in settings:
            print("|", " | ".join([make.__name__, *setting, *row(*case, *setting, shows_layers)]), "|", flush=True)


if __name__ == "__main__":
    main()
