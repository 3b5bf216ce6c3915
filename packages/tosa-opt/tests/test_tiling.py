"""Folded padding and tiling keep every bit. Verification cannot show that: it compares a payload with its own graph."""

from collections import Counter

import numpy as np
from random_stacks import random_stack
from tiling_checks import check_any_stripes, check_smallest_tiling, results

from tosa_opt import Machine, Tiler
from tosa_opt.padding import fold_padding
from tosa_opt.tiling.detours import detours
from tosa_opt.tiling.projections import with_sliced_layers
from tosa_opt.tiling.schedule import Schedule
from tosa_spec import Device, Op, Prices, TosaSpecification

SPEC, PRICES = TosaSpecification.create_from_string("TOSA-1.0+INT"), Prices(macs_per_cycle=256, copy=0.25, command=20)
MACHINE = Machine(Device(spec=SPEC, max_stride=3, max_dilation=2, mac_depth=8, brick_depth=16, prices=PRICES))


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
        fold_padding(case.graph, MACHINE.device)
        assert results(case.graph, case) == expected, seed
        removed += before - counts(case.graph)
    assert removed[Op.PAD] > 20 and removed[Op.SLICE] > 5


def test_detours_and_sliced_layers_keep_the_bits():
    kinds = Counter()
    for seed in range(60):
        case = random_stack(seed, length=3)
        schedule, expected = Schedule(case.graph, MACHINE), results(case.graph, case)
        graphs = [other.graph for other in detours(schedule, 0, max(schedule.usage))]
        for graph in filter(None, [*graphs, with_sliced_layers(schedule, 0)]):
            assert results(graph, case) == expected, seed
            added = counts(graph) - counts(case.graph)
            kinds["joined" if added[Op.CONCAT] else "recomputed" if graph in graphs else "sliced"] += 1
    assert min(kinds[kind] for kind in ("joined", "recomputed", "sliced")) > 5


def test_a_roomier_budget_takes_fewer_tiles():
    graph = random_stack(0, length=3).graph
    tiler, whole = Tiler(graph, MACHINE), max(Schedule(graph, MACHINE).usage)
    least = tiler.smallest().budget
    tiles = [sum(stage[2] for stage in tiler.within(budget).stages) for budget in (least, (least + whole) // 2, whole)]
    assert tiles[0] > tiles[1] > tiles[2] == 0
    assert tiler.within(least // 2) is None


def test_any_run_of_layers_keeps_its_bits_in_any_stripes():
    check_any_stripes(random_stack, 80, MACHINE)


def test_the_smallest_tiling():
    check_smallest_tiling(Machine(Device(spec=SPEC)))
