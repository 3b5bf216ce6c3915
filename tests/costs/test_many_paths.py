"""A graph can have exponentially many paths. A walk that followed each of them would never finish these models."""

import pytest
import torch
from torch import nn

import tosac
from tosac_tests.judging import U55, net, sqnr_db

DEPTH = 34


def repeated(step, x):
    for index in range(DEPTH):
        x = step(x, index)
    return x


def rotated(x):
    """The axes take turns, or the slices of each join would be taken from its parts."""
    return repeated(lambda y, index: torch.cat(y.tensor_split([1], index % 2)[::-1], index % 2), x)


def known_number(model, x):
    count = repeated(lambda y, _: torch.maximum(y, y.flip(0)), model.counts)[0].item()
    return x.repeat_interleave(model.counts.clamp(count, count), 0)


def turned(model, x):
    unit = repeated(lambda y, _: y * y, torch.view_as_complex(model.one + 0 * x.view(4, 4, 2)))
    return torch.view_as_real(unit).view(4, 8) + x


BODIES = {
    "faint signal": (U55, lambda m, x: m.layer(rotated(x + 100)) - m.layer.weight.sum(1) * 100),
    "known number": ("portable", known_number),
    "complex product": ("portable", turned),
}


@pytest.mark.parametrize(("target", "body"), BODIES.values(), ids=BODIES)
def test_a_chain_of_diamonds_compiles(target, body):
    torch.manual_seed(0)
    model = net(body, layer=nn.Linear(8, 8), counts=torch.full((4,), 2), one=torch.tensor([1.0, 0.0]))
    samples = [(x,) for x in torch.randn(32, 4, 8)]
    compiled = tosac.compile(
        model, samples[0], target, None if target == "portable" else samples, evaluation=samples[:4]
    )
    assert sqnr_db(model(*samples[0]).detach(), compiled.run(*samples[0])) > 20
