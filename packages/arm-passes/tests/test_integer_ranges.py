import random

import pytest
import torch

from arm_passes.lowering.integer_ranges import integer_ranges
from arm_passes.program import add_call, add_constant, evaluate, meta_tensor, new_module

aten = torch.ops.aten
BINARY = [aten.maximum.default, aten.minimum.default] + [
    getattr(aten, name).Tensor for name in ("add", "sub", "mul", "bitwise_and", "bitwise_or", "bitwise_xor")
]


class Sketch:
    def __init__(self, shape, dtype):
        self.module = new_module()
        self.x = self.module.graph.placeholder("x")
        self.x.meta["val"] = meta_tensor(shape, dtype)

    def __call__(self, op, *args, **kwargs):
        return add_call(self.module.graph, op, *args, like=self.x, **kwargs)

    def constant(self, value):
        return add_constant(self.module.graph, torch.tensor(value))


@pytest.mark.parametrize("seed", range(30))
def test_random_arithmetic_stays_within_its_bounds(seed):
    rng, call = random.Random(seed), Sketch((256,), torch.int8)
    values = [call(aten._to_copy.default, call.x, dtype=torch.int64)]
    steps = [
        lambda x, y: call(rng.choice(BINARY), x, y),
        lambda x, y: call(rng.choice(BINARY), x, call.constant(rng.choice([-7, 3, 2**40]))),
        lambda x, y: call(rng.choice([aten.neg.default, aten.abs.default, aten.bitwise_not.default]), x),
        lambda x, y: call(aten.clamp.default, x, *rng.choice([(-3, 9), (None, -200), (5, None)])),
        lambda x, y: call(aten.remainder.Tensor, x, call.constant(rng.choice([-5, 6]))),
        lambda x, y: call(aten.div.Tensor_mode, x, call.constant(rng.choice([-5, 6])), rounding_mode="trunc"),
        lambda x, y: call(aten.div.Tensor_mode, x, call(aten.clamp.default, y, 1, 9), rounding_mode="floor"),
        lambda x, y: call(aten.bitwise_left_shift.Tensor, x, call(aten.clamp.default, y, 0, 9)),
        lambda x, y: call(aten.bitwise_right_shift.Tensor, x, call(aten.clamp.default, y, 0, 9)),
        lambda x, y: call(aten.where.self, call(aten.gt.Tensor, x, y), y, call(aten.flip.default, x, [0])),
        lambda x, y: call(aten.sum.dim_IntList, x, [0], True),
    ]
    for _ in range(25):
        values.append(rng.choice(steps)(rng.choice(values), rng.choice(values)))
    call.module.graph.output(values)
    ranges = integer_ranges(call.module)
    for node, value in zip(values, evaluate(call.module, [torch.arange(-128, 128, dtype=torch.int8)]), strict=True):
        assert ranges[node][0] <= int(value.min()) <= int(value.max()) <= ranges[node][1], node.format_node()


def test_bounds_are_tight_until_arithmetic_may_wrap():
    call = Sketch((4, 9), torch.float32)
    best = call(aten.argmax.default, call.x, 1, True)
    wide = call(aten.mul.Tensor, best, call.constant(-1_000_000_000))
    narrow = call(aten._to_copy.default, wide, dtype=torch.int32)
    ranges = integer_ranges(call.module)
    assert [ranges[node] for node in (best, wide, narrow)] == [(0, 8), (-8_000_000_000, 0), (-(2**31), 2**31 - 1)]
    assert call.x not in ranges
