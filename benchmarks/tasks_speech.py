"""Tasks on speech, which the espeak-ng program synthesizes."""

import random
import re
import subprocess
import tempfile
from importlib.resources import files

import torch
from safetensors.torch import load
from scipy.io import wavfile
from scipy.signal import resample_poly
from task import Field, Task, paragraphs, predictions, sqnr_db
from torch import nn
from torch.nn import functional
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

RATE = 16000
VOICES = ["en-us", "en-gb", "en-us+f3", "en-gb+f4"]
FRAME, CONTEXT = 512, 64
LOUDNESS = {"loud": 1.0, "quiet": 0.03}


def sentences(count):
    found = re.findall(r"(?<=\. )[A-Z][a-z ,]{60,140}\.", " ".join(paragraphs()))
    return random.Random(0).sample(sorted(set(found)), count)


def spoken(texts):
    """Each text as a wave that peaks at about one, in voices that take turns."""
    for index, text in enumerate(texts):
        with tempfile.NamedTemporaryFile() as file:
            command = ["espeak-ng", "-w", file.name, "-s", "150", "-v", VOICES[index % len(VOICES)]]
            subprocess.run(command, input=text.encode(), check=True)
            rate, wave = wavfile.read(file.name)
        yield torch.tensor(resample_poly(wave / 32768, RATE, rate), dtype=torch.float32)


def _word_errors(said, heard):
    """The edit distance in words, and the number that were said."""
    said, heard = (re.findall(r"[a-z]+", text.lower()) for text in (said, heard))
    row = list(range(len(heard) + 1))
    for i, word in enumerate(said, 1):
        above, row = row, [i]
        for j, other in enumerate(heard):
            row.append(min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1))
    return torch.tensor([row[-1], len(said)])


def _word_error_rate(said, heard):
    errors, words = sum(map(_word_errors, said, heard))
    return errors / words


def whisper():
    """The encoder is compiled, and the float decoder reads its results."""
    name, texts = "openai/whisper-tiny", sentences(14)
    whole, processor = WhisperForConditionalGeneration.from_pretrained(name), WhisperProcessor.from_pretrained(name)
    samples = [(processor(wave, sampling_rate=RATE, return_tensors="pt").input_features,) for wave in spoken(texts)]
    model, scored = Field(whole.model.encoder, "last_hidden_state"), samples[8:]
    expected = predictions(model, scored)

    def transcripts(encoded):
        tokens = whole.generate(encoder_outputs=BaseModelOutput(encoded), language="en", max_new_tokens=40)
        return processor.batch_decode(tokens, skip_special_tokens=True)

    # The float model mishears these voices so often that noise can lower the errors against the text.
    in_float = transcripts(expected)

    def score(predict):
        heard = transcripts(encoded := predictions(predict, scored))
        errors, differences = (_word_error_rate(said, heard) for said in (texts[8:], in_float))
        return f"{errors:.1%} ({differences:.1%}, {sqnr_db(expected, encoded):.1f} dB)"

    measures = f"word error rate on {len(scored)} sentences (against float's transcript, SQNR)"
    return Task(f"whisper-tiny's encoder: {measures}", model, samples[:8], score)


class Silero(nn.Module):
    """Silero VAD for 16 kHz, with the weights from its makers' package. They ship no module that can be exported."""

    def __init__(self):
        super().__init__()
        self.stft_conv = nn.Conv1d(1, 258, 256, 128, bias=False)
        for number, (inputs, outputs, stride) in enumerate([(129, 128, 1), (128, 64, 2), (64, 64, 2), (64, 128, 1)], 1):
            self.add_module(f"conv{number}", nn.Conv1d(inputs, outputs, 3, stride, 1))
        self.lstm_cell, self.final_conv = nn.LSTMCell(128, 128), nn.Conv1d(128, 1, 1)
        self.load_state_dict(load(files("silero_vad.data").joinpath("silero_vad_16k.safetensors").read_bytes()))
        self.eval()

    def forward(self, frame, hidden, cell):
        real, imaginary = self.stft_conv(functional.pad(frame[:, None], (0, CONTEXT), "reflect")).chunk(2, 1)
        features = (real**2 + imaginary**2).sqrt()
        for layer in self.conv1, self.conv2, self.conv3, self.conv4:
            features = layer(features).relu()
        hidden, cell = self.lstm_cell(features[..., 0], (hidden, cell))
        return self.final_conv(hidden.relu()[..., None]).sigmoid()[:, 0], hidden, cell


@torch.no_grad()
def _listen(predict, wave):
    """Each call's inputs and its probability of speech. The state that a call returns goes into the next."""
    state = torch.zeros(1, 128), torch.zeros(1, 128)
    for frame in functional.pad(wave, (CONTEXT, 0)).unfold(0, FRAME + CONTEXT, FRAME):
        inputs = (frame[None].contiguous(), *state)
        probability, *state = predict(*inputs)
        yield inputs, float(probability)


def silero():
    """Calibration hears only loud speech."""
    model, noise = Silero(), torch.Generator().manual_seed(0)
    waves = [functional.pad(wave, (RATE, RATE)) for wave in spoken(sentences(8))]
    waves = [wave + 0.002 * torch.randn(len(wave), generator=noise) for wave in waves]
    calibration = [inputs for wave in waves[:4] for inputs, _ in _listen(model, wave)][::4]

    def decisions(predict, gain):
        return torch.tensor([p > 0.5 for wave in waves[4:] for _, p in _listen(predict, gain * wave)])

    expected = {gain: decisions(model, gain) for gain in LOUDNESS.values()}

    def score(predict):
        return ", ".join(f"{(decisions(predict, gain) == want).float().mean():.1%}" for gain, want in expected.items())

    title = f"Silero VAD: agreement with float on {len(expected[1.0])} frames, {' and '.join(LOUDNESS)}"
    return Task(title, model, calibration, score)
