"""Train a small voice detector on whole clips, and compile it to take one frame a call on an Ethos-U55.

Each causal convolution keeps the frames that it still needs in a buffer, which becomes the program's state. The sound
is synthetic, so that nothing has to be downloaded.
"""

import torch
from torch import nn

import tosac

BANDS, WIDTH, FRAMES = 16, 24, 64


def clips(count, seed):
    """Band energies in which a voice comes and goes, and whether it is there. One frame alone is too noisy to tell."""
    random = torch.Generator().manual_seed(seed)
    is_voiced = (torch.rand(count, FRAMES, generator=random) < 0.04).cumsum(1) % 2
    pitch = torch.randint(3, 7, (count, 1, 1), generator=random)
    overtones = (torch.arange(1, BANDS + 1)[:, None] % pitch == 0).float()
    return overtones * is_voiced[:, None] + torch.randn(count, BANDS, FRAMES, generator=random), is_voiced.float()


class CausalConvolution(nn.Module):
    def __init__(self, inputs, outputs, dilation):
        super().__init__()
        self.convolution = nn.Conv1d(inputs, outputs, 3, dilation=dilation)
        self.register_buffer("history", torch.zeros(1, inputs, 2 * dilation))

    def forward(self, x):
        """A single frame continues the stream. A longer input is a whole clip, with silence before it."""
        kept = self.history.shape[2]
        if x.shape[2] > 1:
            return self.convolution(nn.functional.pad(x, (kept, 0))).relu()
        window = torch.cat([self.history, x], 2)
        self.history.copy_(window[:, :, -kept:])
        return self.convolution(window).relu()


def build():
    """The trained model and its example inputs."""
    torch.manual_seed(0)
    layers = [CausalConvolution(BANDS if dilation == 1 else WIDTH, WIDTH, dilation) for dilation in (1, 2, 4)]
    model = nn.Sequential(*layers, nn.Conv1d(WIDTH, 1, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(60):
        features, is_voiced = clips(16, seed=step)
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(features)[:, 0], is_voiced).backward()
        optimizer.step()
    return model.eval(), (torch.zeros(1, BANDS, 1),)


def frames_of(clip):
    return clip[None].split(1, 2)


def main():
    model, example_inputs = build()
    calibration = [frame for clip in clips(4, seed=1000)[0] for frame in frames_of(clip)]
    compiled = tosac.compile(model, example_inputs, target="ethos-u55-128", calibration=calibration)
    compiled.save("streaming_audio.pte")
    print(compiled.report)

    features, is_voiced = clips(6, seed=2000)
    streamed = []
    for clip in features:
        compiled.reset()  # on the device, the program's method `reset`
        streamed.append(torch.cat([compiled.run(frame) for frame in frames_of(clip)], 2))
    print(f"\nAccuracy on {is_voiced.numel()} new frames")
    for name, scores in (("whole clips in float", model(features)), ("frame by frame in int8", torch.cat(streamed))):
        print(f"  {name}: {((scores[:, 0] > 0) == is_voiced).float().mean():.0%}")
    print("Wrote streaming_audio.pte")


if __name__ == "__main__":
    main()
