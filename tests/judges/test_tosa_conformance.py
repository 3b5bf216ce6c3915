"""A seeded sample of Arm's conformance tests for every operator. benchmarks/tosa_conformance.py runs more."""

import random

import pytest

from tosac_tests.conformance import OPERATORS, batches, generate, judge


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_sample_for_each_profile_and_negative_tests(operator, tmp_path):
    everything = list(batches(operator))
    negative = [batch for batch in everything if batch.negative][:1]
    positive = [batch for batch in everything if not batch.negative]
    # The first batch of a group has the small shapes.
    firsts = list({batch.group: batch for batch in reversed(positive)}.values())
    profiles = [batch for batch in firsts if "ext" not in batch.group]
    extensions = [batch for batch in firsts if batch not in profiles]
    chosen = [*negative, *profiles[-2:], *random.Random(operator).sample(extensions, min(1, len(extensions)))]
    tests = []
    for index, batch in enumerate(chosen):
        tests += generate(batch, tmp_path / str(index), 30 if batch.negative else 2, 300_000)[1]
    assert any("ERRORIF" not in test.name for test in tests)
    for test in tests:
        judge(test)
