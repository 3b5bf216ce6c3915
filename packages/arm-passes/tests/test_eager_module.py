"""Calls of the user's module leave no trace on it."""

import random
import threading
from collections import deque

import numpy as np
import torch
from torch import nn

from arm_passes.eager import EagerModule


class Cache:
    __slots__ = ("last", "size")

    def __init__(self):
        self.size = 0


class Restless(nn.Module):
    """Changes all that it holds. The lock would defeat a deep copy."""

    def __init__(self):
        super().__init__()
        self.lock, self.weight, self.plain = threading.Lock(), nn.Parameter(torch.ones(2)), torch.ones(2)
        self.register_buffer("small", torch.ones(2))
        self.register_buffer("large", torch.ones(5_000_000))
        self.history, self.window, self.seen, self.table = [], deque([1.0]), set(), {"calls": 0}
        self.array, self.cache = np.ones(2), Cache()
        self.dice, self.generator = random.Random(0), torch.Generator().manual_seed(0)
        count = 0

        def tick():
            nonlocal count
            count += 1
            return count

        self.tick = tick

    def forward(self, x):
        self.weight.data.mul_(2)
        self.large[:2].add_(1)
        self.small, self.plain.data, self.added = self.small + 1, self.plain + 1, 1
        self.history.append(x.add_(1))
        self.window.append(2.0)
        self.seen.add(len(self.history))
        self.table["calls"] += 1
        self.array += 1
        self.cache.size, self.cache.last = self.cache.size + 1, x
        tensors = self.weight, self.large[:2], self.small, self.plain, torch.rand(1, generator=self.generator)
        sizes = len(self.history), len(self.window), len(self.seen), self.table["calls"], self.cache.size
        return *torch.cat(tensors).tolist(), *sizes, *self.array, self.dice.random(), self.tick()


def test_calls_carry_state_and_are_then_undone():
    module, twin, x = Restless(), Restless(), torch.zeros(2)
    eager, wanted = EagerModule(module, torch.device("cpu")), [twin(x.clone()) for _ in range(2)]
    with eager.borrowed():
        assert [eager((x,), {}) for _ in range(2)] == wanted
        assert set(eager.changes()) == {
            *("weight", "large", "small", "plain", "added", "history", "window", "seen", "table.calls", "array"),
            *("cache.size", "cache.last", "dice", "generator", "count"),
        }
    assert not hasattr(module, "added") and not hasattr(module.cache, "last") and not x.any()
    assert module(x) == wanted[0]


def test_calls_start_from_the_recorded_state_and_keep_the_users_later_changes():
    module = nn.BatchNorm1d(2, affine=False, eps=1e-12).eval()
    eager = EagerModule(module, torch.device("cpu"))
    module.running_mean += 5
    with eager.borrowed():
        assert eager((torch.ones(1, 2),), {}).tolist() == [[1, 1]]
    assert module.running_mean.tolist() == [5, 5]
