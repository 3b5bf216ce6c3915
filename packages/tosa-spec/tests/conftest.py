import numpy as np
import pytest

from tosa_spec import TosaSpecification, parse_graph

SAMPLE = """
variable $count: int32[1] = [0]
graph below(%n: int32[1]) { %limit: int32[1] = const [3]  %more = greater(%limit, %n)  return %more }
graph step(%n: int32[1]) { %one: int32[1] = const [1]  %next = add(%n, %one)  return %next }
graph main(%x: int16[1,4,4,1], %flag: bool[1], %f: fp16[2]) {
  %w: int8[2,2,2,1] = const [1, -2, 3, -4, 5, -6, 7, -8]
  %bias: int48[2] = const [-5000000, 7]
  %zero: int16[1] = const [0]  %zero8: int8[1] = const [0]  %zero48: int48[1] = const [0]
  %sums = conv2d(%x, %w, %bias, %zero, %zero8, pad=[1, 0, 1, 0]) at "model.py:3"
  %m: int16[1] = const [16384]  %s: int8[1] = const [22]
  %y: int16[1,4,4,2] = rescale(%sums, %m, %s, %zero48, %zero, scale32=false)
  %pooled = max_pool2d(%y, kernel=[2, 2], stride=[2, 2])
  %scale: shape[4] = const [2, 1, 2, 1]  %none: shape[2] = const [0, 0]
  %large = resize(%pooled, %scale, %none, %none, mode=nearest)
  %flat: shape[2] = const [9, 2]
  %rows = reshape(%large, %flat)
  %padded = pad(%rows, %scale, %zero)
  %turned = transpose(%padded, perms=[1, 0])
  %best = argmax(%turned, axis=1)
  %old = variable_read(variable=$count)
  %three = while_loop(%old, cond_graph=below, body_graph=step)
  %four = cond_if(%flag, %three, then_graph=step, else_graph=step)
  variable_write(%four, variable=$count)
  %"a b" = clamp(%f, min_val=-inf, max_val=0.5, nan_mode=ignore)
  %nibbles: int4[3] = const "eQE="
  return %best, %four, %"a b", %nibbles
}
"""


@pytest.fixture
def sample_text():
    """A graph with every kind of attribute, constant and region."""
    return SAMPLE


@pytest.fixture
def sample():
    return parse_graph(SAMPLE)


@pytest.fixture
def sample_inputs():
    return [np.arange(16, dtype=np.int16).reshape(1, 4, 4, 1) * 999, np.array([True]), np.array([-1, 1], np.float16)]


@pytest.fixture
def spec():
    return lambda tokens: TosaSpecification.create_from_string(f"TOSA-1.0+{tokens}")
