"""Damaged input ends in a result or in TosaError. Set TOSA_FUZZ_ROUNDS for a longer search."""

import os
import random
import re
from math import prod

import numpy as np
import pytest

from tosa_spec import Interpreter, TosaError, format_graph, parse_graph, read_graph, verify, write_graph

ROUNDS = int(os.environ.get("TOSA_FUZZ_ROUNDS", 500))
WORDS = [0, 1, 2, 3, 4, 8, 10, 12, 70, 0xFF, 0xFFFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFC, 0xFFFFFFFF]
TOKENS = [
    "0",
    "-1",
    "2147483647",
    "9" * 20,
    "1e999",
    "nan",
    '"',
    '""',
    "",
    "[]",
    "shape",
    "bool",
    "fp8e5m2",
]


def survives(load, source, spec):
    """Whether `source` loads. What loads can be verified and printed, and is either refused or saved and run."""
    try:
        graph = load(source)
    except TosaError:
        return False
    verify(graph, spec("INT+FP+8k+u55"))
    format_graph(graph)
    if not verify(graph, None):
        assert verify(read_graph(write_graph(graph)), None) == []
        if all(abs(prod(value.shape)) < 10**5 for body in graph.nested() for value in body.users()):
            try:
                Interpreter(graph, True, max_iterations=20).run(
                    [np.zeros(tuple(map(abs, each.shape))) for each in graph.inputs]
                )
            except TosaError as error:
                assert "not valid TOSA" not in str(error)
    return True


def test_cut_files(sample):
    data = write_graph(sample)
    for length in range(0, len(data) - 8, 31):
        with pytest.raises(TosaError):
            read_graph(data[:length])


def test_corrupted_files(sample, spec):
    data, rng, loaded = write_graph(sample), random.Random(0), 0
    for _ in range(ROUNDS):
        damaged = bytearray(data)
        for _ in range(rng.choice([1, 1, 2, 4])):
            start, word = rng.randrange(0, len(data), 4), rng.choice(WORDS).to_bytes(4, "little")
            if rng.random() < 0.5:
                damaged[start : start + 4] = word
            else:
                damaged[start + rng.choice([0, 0, 1, 2, 3])] ^= 1 << rng.randrange(8)
        loaded += survives(read_graph, damaged, spec)
    assert 0 < loaded < ROUNDS


def test_corrupted_text(sample_text, spec):
    tokens, rng, loaded = re.findall(r'[%$]?"[^"]*"|[%$\w.-]+|\S', sample_text), random.Random(0), 0
    by_kind = {each: [token for token in tokens if kind(token) == each] for each in set(map(kind, tokens))}
    for _ in range(ROUNDS):
        damaged = list(tokens)
        for _ in range(rng.choice([1, 1, 2])):
            place = rng.randrange(len(tokens))
            alike = by_kind[kind(tokens[place])]  # these get past the grammar
            damaged[place] = rng.choice(rng.choice([alike, alike, tokens, TOKENS]))
        loaded += survives(parse_graph, " ".join(damaged), spec)
    assert 0 < loaded < ROUNDS


def kind(token):
    return "number" if token[-1].isdigit() and token[0] in "-0123456789" else "word" if token[0].isalpha() else token[0]
