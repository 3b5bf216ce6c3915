"""Train a small keyword spotter, compile it for an Ethos-U55, and check the program's accuracy on this computer.

Run this file, or hand it to the command line: tosac compile examples/keyword_spotting.py --target ethos-u55-128
The "keywords" are synthetic pitch glides in noise, so that nothing has to be downloaded.
"""

import torch
from torch import nn

import tosac

FRAMES, BANDS, WIDTH = 49, 10, 32
GLIDES = torch.tensor([[1, 8], [8, 1], [2, 2], [7, 7], [4, 8], [4, 0]])  # each keyword's first and last band


def spectrograms(count, seed):
    """One second of features each, and the keyword that is in it."""
    random = torch.Generator().manual_seed(seed)
    labels = torch.randint(len(GLIDES), (count,), generator=random)
    first, last = (GLIDES[labels] + 0.4 * torch.randn(count, 2, generator=random)).T[..., None, None]
    pitch = first + (last - first) * torch.linspace(0, 1, FRAMES)[:, None]
    voice = 2 * torch.exp(-((torch.arange(BANDS) - pitch) ** 2))
    return (voice + 0.5 * torch.randn(count, FRAMES, BANDS, generator=random))[:, None], labels


def block(inputs, outputs, kernel, **options):
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, **options), nn.BatchNorm2d(outputs), nn.ReLU())


class KeywordSpotter(nn.Module):
    """A depthwise-separable CNN."""

    def __init__(self):
        super().__init__()
        self.stem = block(1, WIDTH, (10, 4), stride=2, padding=(5, 1))
        self.body = nn.Sequential()
        for _ in range(2):
            self.body.extend([block(WIDTH, WIDTH, 3, padding=1, groups=WIDTH), block(WIDTH, WIDTH, 1)])
        self.head = nn.Linear(WIDTH, len(GLIDES))

    def forward(self, features):
        return self.head(self.body(self.stem(features)).mean((2, 3)))


def build():
    """The trained model and its example inputs."""
    torch.manual_seed(0)
    model = KeywordSpotter()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(80):
        features, labels = spectrograms(24, seed=step)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()
    return model.eval(), (torch.zeros(1, 1, FRAMES, BANDS),)


def main():
    model, example_inputs = build()
    calibration, _ = spectrograms(32, seed=1000)
    compiled = tosac.compile(model, example_inputs, target="ethos-u55-128", calibration=calibration)
    compiled.save("keyword_spotting.pte")
    print(compiled.report)

    features, labels = spectrograms(100, seed=2000)
    print(f"\nAccuracy on {len(labels)} new samples")
    for name, predict in (("float", model), ("int8", compiled.run)):
        guesses = torch.cat([predict(sample[None]) for sample in features]).argmax(1)
        print(f"  {name}: {(guesses == labels).float().mean():.0%}")
    print("Wrote keyword_spotting.pte")


if __name__ == "__main__":
    main()
