"""Checks that hold for the tiler on any machine."""

import numpy as np
from random_stacks import random_stack

from tosa_opt import Tiler
from tosa_opt.tiling.schedule import Schedule
from tosa_opt.tiling.stripes import Stage, in_stripes
from tosa_spec import Interpreter, format_graph, verify


def results(graph, case):
    assert verify(graph, None) == []
    return [array.tolist() for array in Interpreter(graph).run(case.arrays)]


def check_any_stripes(make, seeds, machine):
    """Any run of steps keeps its bits in any stripes. The planner would choose few of these."""
    tiled = 0
    for seed in range(seeds):
        case, rng = make(seed), np.random.default_rng(seed)
        schedule, expected = Schedule(case.graph, machine), results(case.graph, case)
        stages = []
        for last in np.flatnonzero(rng.random(len(schedule.steps)) < 0.3):
            shape, steps = schedule.steps[last].result.shape, schedule.steps[max(last - rng.integers(12), 0) : last + 1]
            if axes := [axis for axis, rows in enumerate(shape) if rows > 1]:
                axis = int(rng.choice(axes))
                stages.append(Stage(tuple(steps), axis, int(rng.integers(2, min(shape[axis], 5) + 1)), 1, 0))
        assert results(in_stripes(schedule, stages), case) == expected, seed
        tiled += len(stages)
    assert tiled > seeds


def check_smallest_tiling(machine, prepare=lambda graph: None):
    """It keeps the bits, leaves the graph alone, and often halves the memory."""
    halved = 0
    for seed in range(6):
        prepare((case := random_stack(seed, length=4)).graph)
        expected, text = results(case.graph, case), format_graph(case.graph)
        if tiling := Tiler(case.graph, machine).smallest():
            assert results(tiling.graph, case) == expected, seed
            halved += tiling.budget < max(Schedule(case.graph, machine).usage) / 2
        assert format_graph(case.graph) == text
    assert halved > 1
