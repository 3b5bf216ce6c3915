"""Folded padding and tiling keep every bit. Verification cannot show that: it compares a payload with its own graph."""

from collections import Counter

import numpy as np
import pytest

from ethosu_backend import EthosUBackend
from tosa_opt import Tiler
from tosa_opt.padding import fold_padding
from tosa_opt.tiling.detours import detours
from tosa_opt.tiling.projections import with_sliced_layers
from tosa_opt.tiling.schedule import Schedule
from tosa_opt.tiling.stripes import Stage, in_stripes
from tosa_spec import Interpreter, Op, format_graph, verify
from tosac_tests.random_npu_graphs import random_case
from tosac_tests.random_stacks import random_stack

U85 = EthosUBackend("ethos-u85-256").machine


def results(graph, case):
    assert verify(graph, None) == []
    return [array.tolist() for array in Interpreter(graph).run(case.arrays)]


def counts(graph):
    return Counter(operator.op for operator in graph.operators)


def test_the_random_stacks_do_not_saturate():
    cases = map(random_stack, range(20))
    assert np.median([len(np.unique(results(case.graph, case))) for case in cases]) > 30


def test_folding_padding_keeps_the_bits():
    removed = Counter()
    for seed in range(200):
        case = random_stack(seed, length=3)
        expected, before = results(case.graph, case), counts(case.graph)
        fold_padding(case.graph, U85.device)
        assert results(case.graph, case) == expected, seed
        removed += before - counts(case.graph)
    assert removed[Op.PAD] > 20 and removed[Op.SLICE] > 5


@pytest.mark.parametrize(
    ("make", "seeds"),
    [(random_stack, 80), (lambda seed: random_case(seed, U85.device.spec), 200)],
    ids=["layers", "any"],
)
def test_any_run_of_steps_keeps_its_bits_in_any_stripes(make, seeds):
    """The planner would choose few of these, so they reach more than it does."""
    tiled = 0
    for seed in range(seeds):
        case, rng = make(seed), np.random.default_rng(seed)
        schedule, expected = Schedule(case.graph, U85), results(case.graph, case)
        stages = []
        for last in np.flatnonzero(rng.random(len(schedule.steps)) < 0.3):
            shape, steps = schedule.steps[last].result.shape, schedule.steps[max(last - rng.integers(12), 0) : last + 1]
            if axes := [axis for axis, rows in enumerate(shape) if rows > 1]:
                axis = int(rng.choice(axes))
                stages.append(Stage(tuple(steps), axis, int(rng.integers(2, min(shape[axis], 5) + 1)), 1, 0))
        assert results(in_stripes(schedule, stages), case) == expected, seed
        tiled += len(stages)
    assert tiled > seeds


def test_detours_and_sliced_layers_keep_the_bits():
    kinds = Counter()
    for seed in range(60):
        case = random_stack(seed, length=3)
        schedule, expected = Schedule(case.graph, U85), results(case.graph, case)
        graphs = [other.graph for other in detours(schedule, 0, max(schedule.usage))]
        for graph in filter(None, [*graphs, with_sliced_layers(schedule, 0)]):
            assert results(graph, case) == expected, seed
            added = counts(graph) - counts(case.graph)
            kinds["joined" if added[Op.CONCAT] else "recomputed" if graph in graphs else "sliced"] += 1
    assert min(kinds[kind] for kind in ("joined", "recomputed", "sliced")) > 5


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
def test_the_smallest_tiling_keeps_the_bits_and_leaves_the_graph_alone(npu):
    halved = 0
    for seed in range(6):
        case = random_stack(seed, length=4)
        (backend := EthosUBackend(npu)).rewrite(case.graph)
        expected, text = results(case.graph, case), format_graph(case.graph)
        if tiling := Tiler(case.graph, backend.machine).smallest():
            assert results(tiling.graph, case) == expected, seed
            halved += tiling.budget < max(Schedule(case.graph, U85).usage) / 2
        assert format_graph(case.graph) == text
    assert halved > 1


def test_a_roomier_budget_takes_fewer_tiles():
    graph = random_stack(0, length=3).graph
    tiler, whole = Tiler(graph, U85), max(Schedule(graph, U85).usage)
    least = tiler.smallest().budget
    tiles = [sum(stage[2] for stage in tiler.within(budget).stages) for budget in (least, (least + whole) // 2, whole)]
    assert tiles[0] > tiles[1] > tiles[2] == 0
    assert tiler.within(least // 2) is None
