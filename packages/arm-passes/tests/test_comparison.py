"""The figures for errors that are put in on purpose."""

import math

import pytest
import torch
from small_models import checked

from arm_passes.accuracy import POOR_DB, OutputComparison
from arm_passes.accuracy.thinning import Thinned


def accuracy(body, shape, damage):
    """Of the first output of `body`, when `damage(x)` is given in its place."""
    torch.manual_seed(0)
    comparison = OutputComparison(checked(body, torch.randn(shape)))
    for number in range(1, 9):
        x = torch.randn(shape)
        comparison.add([body(x)], [damage(x)], number)
    return comparison.outputs()[0]


def test_even_noise_has_no_parts():
    output = accuracy(torch.neg, (1, 1000), lambda x: torch.randn_like(x) / 100 - x)
    assert output.parts == ()
    assert output.weakest_db == pytest.approx(40, abs=0.3)


def test_one_noisy_channel_is_a_part():
    gains = torch.full((200,), 0.001).index_fill(0, torch.tensor(5), 0.5)
    output = accuracy(torch.neg, (4, 200), lambda x: torch.randn_like(x) * gains - x)
    assert output.whole.sqnr_db > POOR_DB > output.weakest_db
    assert (output.weakest.kind, output.weakest.where, output.worst_channel.where) == ("noisy", "[:, 5]", "[:, 5]")


def test_nan_in_the_program_is_the_worst_error():
    output = accuracy(torch.neg, (4, 8), lambda x: (-x).index_fill(1, torch.tensor(2), math.nan))
    assert output.whole.sqnr_db == -math.inf


def test_a_fill_value_is_no_signal():
    def masked(x, fill=-1e9):
        return x.masked_fill(torch.arange(16) > 7, fill)

    assert accuracy(masked, (4, 16), lambda x: masked(x * 1.1, -50)).whole.sqnr_db == pytest.approx(20, abs=0.01)
    assert accuracy(masked, (4, 16), lambda x: masked(x, 0)).whole.sqnr_db < 0


def test_top_k_indices_are_a_set():
    def best(x):
        return x.topk(4).indices

    (swapped,) = accuracy(best, (2, 50), lambda x: best(x).flip(1)).agreements
    (shifted,) = accuracy(best, (2, 50), lambda x: x.topk(6).indices[:, 2:]).agreements
    assert (swapped.kind, swapped.same, swapped.count, shifted.same) == ("set", 64, 64, 32)
    assert swapped.sqnr_db > POOR_DB > shifted.sqnr_db


def test_rows_that_a_top_k_chose_are_a_set():
    def rows(x):
        return x[x[:, 0].topk(10).indices]

    swapped = accuracy(rows, (50, 6), lambda x: rows(x).flip(0) * 1.01)
    assert swapped.weakest_db == pytest.approx(40, abs=0.5)
    assert accuracy(rows, (50, 6), lambda x: x[x[:, 1].topk(10).indices]).weakest_db < POOR_DB


def test_an_empty_mask_does_not_pass_for_a_sparse_one():
    output = accuracy(lambda x: x > 2, (32, 32), lambda x: x > 9)
    everywhere, foreground = output.agreements
    assert everywhere.same / everywhere.count > 0.97
    assert (foreground.kind, foreground.same) == ("rare_values", 0)
    assert output.weakest_db < POOR_DB


def test_thinning_keeps_an_even_selection():
    thinned = Thinned(8)
    for item in range(100):
        thinned.add(item)
    assert thinned.items == list(range(0, 100, 16))


def test_a_channel_that_is_only_float_rounding_is_not_poor():
    gains = torch.tensor([1e-6, 1, 1, 1])
    output = accuracy(lambda x: x * gains, (32, 4), lambda x: x * gains.round())
    assert output.weakest_db > 100
