"""The error of each layer counts what matters."""

import pytest
import torch
from small_models import prepare

from arm_passes import layer_errors


@pytest.mark.parametrize("fill", [-1e3, -1e4, -1e9])
def test_a_mask_that_saturates_is_no_error(fill):
    torch.manual_seed(0)
    samples = [(torch.randn(4, 16), torch.where(torch.rand(4, 16) < 0.3, fill, 0.0)) for _ in range(8)]
    prepared = prepare(lambda x, mask: (x + mask).softmax(-1), samples)
    errors = layer_errors(prepared.program, prepared.lower(), samples[:1])
    assert {error.origin.operator for error in errors if error.sqnr_db > 30} == {"add", "softmax"}
