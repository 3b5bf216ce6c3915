import itertools
import math
import random

import numpy as np
import pytest

from evt_layout import Dataflow, Layout, LayoutError, Option, assign
from evt_layout.assignment.mincut import Cut

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def conv(flow, x, channels):
    n, _, h, w = x.shape
    return flow.permute(flow.fixed([flow.permute(x, TO_NHWC)], [(n, h, w, channels)]).output, TO_NCHW)


def total_cost(flow, options, cost):
    """The cost of one option for each node, worked out from the definition."""
    total, held, copies = 0, {}, set()
    for node, option in zip(flow.nodes, options, strict=True):
        total += option.cost
        for operand, layout in zip(node.ports, option.layouts, strict=True):
            wanted = operand.view.then(layout)
            copies.add((operand.buffer, held.setdefault(operand.buffer, wanted), wanted))
    return total + sum(cost(buffer, old, new) for buffer, old, new in copies if old != new)


def random_flow(rng, layouts, shape, permutes):
    flow = Dataflow()
    values = [flow.input(shape, rng.randint(1, 9))]
    for _ in range(9):
        inputs = [rng.choice(values[-4:]) for _ in range(rng.randint(1, 3))]
        inputs = [flow.permute(x, rng.choice(permutes)) for x in inputs]
        ports = len(inputs) + 1
        if rng.random() < 0.3:
            options = [Option(tuple(rng.choices(layouts, k=ports)))]
        else:
            options = [Option((layout,) * ports, rng.randint(0, 40)) for layout in rng.sample(layouts, len(layouts))]
        values.append(flow.fixed(inputs, [shape], options, itemsize=rng.randint(1, 9)).output)
    flow.output(values[-1])
    return flow


def test_cut_is_minimal():
    rng = random.Random(0)
    for _ in range(200):
        unary = [rng.randint(-9, 9) for _ in range(7)]
        pairs = [(*rng.sample(range(7), 2), rng.choice((1, 3, 8, math.inf))) for _ in range(rng.randint(0, 14))]
        cut = Cut()
        for cost in unary:
            cut.variable(cost)
        for pair in pairs:
            cut.charge_pair(*pair)

        def energy(bits, unary=unary, pairs=pairs):
            return sum(itertools.compress(unary, bits)) + sum(c for a, b, c in pairs if bits[a] < bits[b]), sum(bits)

        assert energy(cut.solve()) == min(map(energy, itertools.product((0, 1), repeat=7)))


def test_two_layouts_are_optimal():
    def cost(buffer, source, target):
        return buffer.itemsize * (4 if source.is_identity else 9)

    rng = random.Random(1)
    for _ in range(100):
        flow = random_flow(rng, [Layout(), Layout.of((2, 3), (1, 0))], (2, 3), [(0, 1)])
        best = min(total_cost(flow, one, cost) for one in itertools.product(*(node.options for node in flow.nodes)))
        found = assign(flow, cost)
        assert found.cost == total_cost(flow, [found.options[node] for node in flow.nodes], cost) == best


def test_flexible_matrices_are_optimal_across_permutes():
    rng = random.Random(3)
    for _ in range(50):
        flow = Dataflow()
        values = [flow.input((2, 3))]
        for _ in range(9):
            shape, size = rng.choice([(2, 3), (3, 2)]), rng.randint(1, 9)
            inputs = [x if x.shape == shape else flow.permute(x, (1, 0)) for x in rng.choices(values[-4:], k=2)]
            rigid = rng.random() < 0.3
            node = flow.fixed(inputs, [shape], itemsize=size) if rigid else flow.flexible(inputs, shape, itemsize=size)
            values.append(node.output)
        both = [[Option((Layout.of(node.output.shape, axes),) * 3) for axes in ((0, 1), (1, 0))] for node in flow.nodes]
        choices = [options if node.space else node.options for node, options in zip(flow.nodes, both, strict=True)]
        costs = (total_cost(flow, one, lambda buffer, *_: 6 * buffer.itemsize) for one in itertools.product(*choices))
        assert assign(flow).cost == min(costs)


def test_many_layouts_are_never_worse_than_the_graph_as_given():
    def cost(buffer, source, target):
        return buffer.itemsize * sum(len(step.axes) + step.shape[-1] for step in source.steps_to(target))

    rng, permutes = random.Random(2), list(itertools.permutations(range(3)))
    gains = []
    for _ in range(100):
        flow = random_flow(rng, [Layout.of((2, 2, 2), axes) for axes in permutes], (2, 2, 2), permutes)
        found = assign(flow, cost)
        assert found.cost == total_cost(flow, [found.options[node] for node in flow.nodes], cost)
        gains.append(total_cost(flow, [node.options[0] for node in flow.nodes], cost) - found.cost)
    assert min(gains) >= 0 < np.median(gains)


def test_a_cnn_keeps_transposes_only_at_its_ends():
    flow = Dataflow()
    image = flow.input((1, 3, 8, 8))
    x = conv(flow, image, 16)
    for _ in range(3):
        y = conv(flow, flow.flexible([x, flow.constant((16, 1, 1))], x.shape).output, 16)
        pooled = flow.flexible([y.reshape((1, 16, 64))], (1, 16, 1), along=[2]).output
        y = flow.flexible([y, conv(flow, pooled.reshape((1, 16, 1, 1)), 16)], y.shape).output
        joined = flow.flexible([x, flow.flexible([x, y], x.shape).output], (1, 32, 8, 8), along=[1]).output
        padded = flow.flexible([joined], (1, 32, 10, 8), along=[2]).output
        x = conv(flow, flow.flexible([padded], (1, 20, 8, 8), along=[1, 2]).output, 16)
    flow.output(x)
    assert [copy.buffer for copy in assign(flow).transposes] == [image.buffer, x.buffer]


def test_the_transpose_goes_where_the_tensor_is_smallest():
    flow = Dataflow()
    wide = flow.flexible([flow.permute(flow.input((4, 6), 2), (1, 0))], (6, 4), itemsize=4).output
    narrow = flow.flexible([wide], (6, 4), itemsize=1).output
    flow.output(flow.flexible([narrow], (6, 4), itemsize=4).output)
    assert [(copy.buffer, copy.cost) for copy in assign(flow).transposes] == [(narrow.buffer, 24)]


def test_a_node_can_be_worth_two_transposes():
    flow = Dataflow()
    node = flow.flexible([flow.input((5, 2))], (5, 2), along=[0], cost=lambda frame: 0 if frame.axes == (1,) else 21)
    flow.output(node.output)
    found = assign(flow)
    assert (found.cost, found.options[node].arrangement.frame.shapes) == (20, ((2, 5), (2, 5)))


def test_last_keeps_an_axis_innermost():
    flow = Dataflow()
    node = flow.flexible([flow.permute(flow.input((2, 3, 4)), (2, 1, 0))], (4, 3, 2), last=-1)
    flow.output(flow.permute(node.output, (2, 1, 0)))
    found = assign(flow)
    assert len(found.transposes) == 2
    assert found.options[node].arrangement.frame.shapes[-1] == (12, 2)


def test_frames_fit_the_shape_that_an_operand_has():
    flow = Dataflow()
    x = conv(flow, flow.input((1, 1, 4, 6)), 8).reshape((1, 8, 24))
    node = flow.flexible([x, flow.constant((8, 1))], x.shape)
    arrangement = assign(flow).options[node].arrangement
    assert arrangement.fit(0, (1, 4, 6, 8)).shapes == ((1, 4, 6, 8), (1, 1, 1, 8), (1, 4, 6, 8))
    assert arrangement.fit(0, (16, 12)) is None


def test_mistakes_are_named():
    flow = Dataflow()
    x = flow.input((2, 3))
    with pytest.raises(LayoutError, match="cannot broadcast"):
        flow.flexible([x], (2, 4))
    with pytest.raises(LayoutError, match="do not fit"):
        flow.fixed([x], [], [Option((Layout.of((2, 2), (1, 0)),))])
    with pytest.raises(LayoutError, match="finite cost"):
        flow.flexible([x], (2, 3), cost=lambda frame: math.inf)
    flow.output(flow.permute(x, (1, 0)))
    with pytest.raises(LayoutError, match="not negative"):
        assign(flow, lambda buffer, source, target: -1)
