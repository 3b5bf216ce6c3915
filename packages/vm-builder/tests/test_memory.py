import random
from dataclasses import replace
from itertools import combinations, count

import numpy as np
import pytest

from vm_builder import (
    Block,
    ExecBuilder,
    Group,
    PlanError,
    TensorType,
    UsageError,
    check_plan,
    place_groups,
    plan_memory,
)
from vm_builder.memory.packing import Request, pack, peak

T, FLAG = TensorType((16,), "float32"), TensorType((), "bool")


def negate(b, x):
    return b.emit_kernel("np::neg.out", [x], [T])[0]


def tensors_needed(b):
    plan = plan_memory(b.get())
    check_plan(b.get(), plan)
    assert plan.arena_size == plan.lower_bound
    return plan.arena_size // T.nbytes


def test_a_chain_needs_two_tensors_however_many_views_it_takes(b):
    with b.method("forward", [T]) as (x,):
        for _ in range(20):
            x = negate(b, b.emit_view(b.emit_view(x, (4, 4)), (16,)))
        b.emit_return([x])
    assert tensors_needed(b) == 2


def test_a_view_keeps_its_source_alive(b):
    with b.method("forward", [T]) as (x,):
        view = b.emit_view(x, (4, 4))
        b.emit_return([negate(b, negate(b, x)), view])
    assert tensors_needed(b) == 3


def test_the_two_sides_of_a_branch_share_their_temporaries(b):
    with b.method("forward", [T, FLAG]) as (x, flag):

        def side():
            b.emit_copy(x, negate(b, negate(b, x)))
            return []

        b.emit_cond(flag, side, side)
        b.emit_return([x])
    assert tensors_needed(b) == 3


def test_what_a_loop_reads_lives_until_it_ends(b):
    with b.method("forward", [T, T, FLAG]) as (x, outer, flag):
        body = lambda carried: [negate(b, b.emit_kernel("np::add.out", [carried[0], outer], [T])[0])]  # noqa: E731
        b.emit_return(b.emit_while(lambda carried: flag, body, [x]))
    assert tensors_needed(b) == 4


def test_a_value_carried_by_a_move_is_refused(b):
    with b.method("forward", [T]) as (x,):
        b.emit_move(b.r(1), x)
        b.emit_move(b.r(1), negate(b, b.r(1)))
        b.emit_goto(-3)
    with pytest.raises(PlanError, match="a loop has made it anew"):
        check_plan(b.get(), plan_memory(b.get()))


def test_the_proof_finds_each_kind_of_bad_place(b):
    with b.method("forward", [T, T]) as (x, _):
        b.emit_state("kept", np.zeros(16, "f4"))
        b.emit_return([negate(b, x)])
    executable, plan = b.get(), plan_memory(b.get())
    x, unused, state, result = range(4)
    for moved, offset, message in [
        (result, plan.offsets[x] + 4, "instruction 3 has overwritten it"),
        (result, plan.offsets[state], "instructions 2 and 3 overlap"),
        (unused, plan.offsets[x], "instructions 0 and 1 overlap"),
        (result, plan.arena_size - 4, "no aligned place"),
        (result, plan.offsets[result] + 1, "no aligned place"),
    ]:
        with pytest.raises(PlanError, match=message):
            check_plan(executable, replace(plan, offsets={**plan.offsets, moved: offset}))


def tangle(rng):
    """Unstructured jumps around declarations, moves and reads of three registers."""
    b, steps = ExecBuilder(), [("alloc", register, 0) for register in range(3)]
    for pc in range(3, 14):
        kind = rng.choice(["alloc", "alloc", "move", "read", "read", "if", "goto"])
        others = {"if": range(pc + 2, 16), "goto": [to for to in range(3, 16) if to != pc]}.get(kind, range(3))
        steps.append((kind, rng.randrange(3), rng.choice(others)))
    steps += [("read", 0, 0), ("ret", 1, 0)]
    with b.function("forward"):
        for pc, (kind, register, other) in enumerate(steps):
            match kind:
                case "alloc":
                    b.emit_call("vm.typed.alloc", [T.shape, T.dtype], b.r(register))
                case "move":
                    b.emit_move(b.r(register), b.r(other))
                case "read":
                    b.emit_call("np::print", [b.r(register)])
                case "if":
                    b.emit_if(b.r(register), other - pc)
                case "goto":
                    b.emit_goto(other - pc)
                case "ret":
                    b.emit_ret(b.r(register))
    return b.get(), steps


def goes_wrong(steps, offsets):
    """Walks every state, where a register holds its tensor's offset, or None once that has been reused."""
    pending, seen = [(0, (None,) * 3)], set()
    while pending:
        pc, held = state = pending.pop()
        if state not in seen:
            seen.add(state)
            kind, register, other = steps[pc]
            if kind not in ("alloc", "goto") and held[other if kind == "move" else register] is None:
                return True
            after = [None if kind == "alloc" and place == offsets[pc] else place for place in held]
            if kind in ("alloc", "move"):
                after[register] = offsets[pc] if kind == "alloc" else held[other]
            follow = {"if": [pc + 1, other], "goto": [other], "ret": []}.get(kind, [pc + 1])
            pending += [(to, tuple(after)) for to in follow]
    return False


def test_the_planner_and_the_proof_agree_with_walking_every_path():
    verdicts = []
    for seed in range(400):
        rng = random.Random(seed)
        executable, steps = tangle(rng)
        plan = plan_memory(executable)
        apart = {pc: pc * T.nbytes for pc in plan.offsets}
        assert goes_wrong(steps, plan.offsets) == goes_wrong(steps, apart), seed
        guess = replace(plan, offsets={pc: rng.randrange(5) * T.nbytes for pc in apart}, arena_size=5 * T.nbytes)
        verdicts.append(goes_wrong(steps, guess.offsets))
        if verdicts[-1]:
            with pytest.raises(PlanError):
                check_plan(executable, guess)
        else:
            check_plan(executable, guess)
    assert 80 < sum(verdicts) < 320


def test_packings_never_overlap_and_stay_near_the_bound():
    ratios = []
    for seed in range(60):
        rng = random.Random(seed)
        requests = [Request(16 * rng.randrange(50), at, at + rng.choice([1, 1, 2, 9])) for at in range(40)]
        placed = list(zip(pack(requests), requests, strict=True))
        for (at, one), (to, other) in combinations(placed, 2):
            assert one.last < other.first or min(at + one.size, to + other.size) <= max(at, to)
        ratios.append(max(at + one.size for at, one in placed) / peak(requests))
    assert min(ratios) >= 1 and max(ratios) < 1.1


@pytest.mark.parametrize("seed", range(20))
def test_each_group_takes_the_lowest_start_that_trying_them_all_finds(seed):
    rng = random.Random(seed)

    def block():
        return Block(rng.randrange(1, 20), rng.getrandbits(6) & rng.getrandbits(6), rng.randrange(24))

    def cells(group, start):
        return {
            (start + byte, time)
            for each in group.blocks
            for byte in range(each.offset, each.end)
            for time in range(6)
            if each.lifetime >> time & 1
        }

    groups = [Group([block() for _ in range(rng.randint(1, 4))], rng.choice([1, 4, 16])) for _ in range(12)]
    placed, taken = zip(groups, place_groups(groups), strict=True), set()
    for group, start in sorted(placed, key=lambda pair: -max(each.end for each in pair[0].blocks)):
        assert start == next(at for at in count(0, group.alignment) if taken.isdisjoint(cells(group, at)))
        taken |= cells(group, start)


@pytest.mark.parametrize("group", [Group([]), Group([Block(4, 1)], 0), Group([Block(4, 1, -4)])])
def test_an_impossible_group_is_refused(group):
    with pytest.raises(UsageError, match="a group needs"):
        place_groups([group])
