"""A target with +int64 delegates int64 arithmetic, and gets PyTorch's bits at the type's limits."""

import numpy as np
import pytest
import torch

import tosac
from tosa_spec import Interpreter, read_version
from tosac_tests.judging import net
from tosac_tests.reference_model import run_reference

TARGET = "TOSA-1.1+INT+int64"
HIGH, LOW = 2**63 - 1, -(2**63)
A = torch.tensor([[HIGH, LOW, 2**53 + 1, -(2**32)], [2**32 + 1, -7, 0, HIGH - 1]])
B = torch.tensor([[HIGH, 3, -(2**40), 2**32], [1, 2, LOW, -5]])
BODIES = {
    "sums": lambda _, a, b: (a + b, a - b, a + 2**40),
    "products": lambda _, a, b: (a * b, a // b, a % b, torch.div(a, b, rounding_mode="trunc")),
    "choices": lambda _, a, b: (torch.where(a > b, a, b ^ a), torch.minimum(a, b).amax(1), a == b),
    "shifts": lambda _, a, b: (a >> 35, ~a << (b & (2**32 + 1))),
    "movement": lambda _, a, b: torch.cat([a.T, b.flip(1).T])[1::2].reshape(-1) * 3,
    "narrow_to_wide": lambda _, a, b: (
        a.int().sum(1),
        a.int().long() * b.int().long(),
        (a & 255).int() + 1,
        a.int().argmax(1) + 1,
    ),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_it_is_delegated_and_exact(body):
    example = (torch.ones_like(A), torch.ones_like(B))
    compiled = tosac.compile(net(body), example, TARGET, fallback=False)
    got, wanted = compiled.run(A, B), body(None, A, B)
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)
    (partition,) = compiled.partitions
    assert read_version(partition.tosa) == (1, 1)
    arrays = [(A, B)[int(value.name[-1])].numpy() for value in partition.graph.inputs]
    checked = Interpreter(partition.graph, checked=True).run(arrays)
    np.testing.assert_equal(run_reference(partition.tosa, arrays), checked)


def test_what_could_go_wrong_in_64_bits_stays_on_the_cpu():
    def body(_, a, b):
        return (a * b).sum(1), (a * 3).float(), (a * 5)[0][b[1, :2] ^ 3]

    compiled = tosac.compile(net(body), (torch.ones_like(A), torch.ones_like(B)), TARGET)
    torch.testing.assert_close(compiled.run(A, B), body(None, A, B), rtol=0, atol=0)
    reasons = " ".join(str(each) for each in compiled.report.operators)
    for reason in ("could overflow int64", "no rule in 64 bits", "could wrap around in int32"):
        assert reason in reasons
