"""What a task is, and the measures that tasks share."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

CALIBRATION_SAMPLES = 16


@dataclass
class Task:
    """`score` takes something to call like the model. No sample that it scores is among those for calibration."""

    title: str
    model: nn.Module
    calibration: list
    score: Callable[[Callable], str]


class Field(nn.Module):
    """One field of a Hugging Face model's result."""

    def __init__(self, body, name):
        super().__init__()
        self.body, self.name = body, name
        self.eval()

    def forward(self, *inputs):
        return getattr(self.body(*inputs), self.name)


@torch.no_grad()
def predictions(predict, samples):
    return torch.cat([predict(*sample) for sample in samples])


def sqnr_db(expected, given):
    return float(20 * torch.log10(expected.norm() / (given - expected).norm()))


def agreement(expected, given):
    return float((given.argmax(-1) == expected.argmax(-1)).float().mean())


def paragraphs():
    """The running text of Python's manual, without its code and tables, and each paragraph once."""
    from pydoc_data.topics import topics

    blocks = (block for _, text in sorted(topics.items()) for block in text.split("\n\n"))
    prose = (" ".join(block.split()) for block in blocks if re.match(r"[A-Z][a-z]* ", block) and len(block) > 200)
    return list(dict.fromkeys(prose))
