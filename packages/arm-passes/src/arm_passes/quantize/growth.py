"""Finds out what becomes of a state that is still growing when the calibration data ends."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from torch import Tensor
from torch.fx import Node

from arm_passes.ir.caches import row_writes
from arm_passes.ir.call import Call
from arm_passes.ir.encoding import Floats, Role
from arm_passes.ir.evaluation import Memory, stateful
from arm_passes.ir.graph import calls_of
from arm_passes.ir.nodes import is_float
from arm_passes.ir.pointwise import Pointwise
from arm_passes.ir.program import Program
from arm_passes.quantize.structure import work_of

_REPLAYED = 32
_MOST_CALLS, _MOST_WORK = 2048, 4_000_000_000
_SETTLED, _BEYOND_CHANCE = 1e-3, 1.05
_LEAST_EXPONENT = 0.2
"""What grows more slowly than this power of the time counts as settled. A random walk has one half."""

_Call = tuple[str, Sequence[Tensor]]


def recurrent_states(programs: Iterable[Program], with_integers: bool = False) -> set[str]:
    """The states that are computed from themselves, so that their errors add up. A cache is only copied."""
    sources: dict[str, set[str]] = {}
    computed: set[tuple[str, str]] = set()
    for program in programs:
        states = zip(program.states, program.state_updates, strict=True)
        updates = {state.name: (old, new) for state, (old, new) in states if with_integers or is_float(old)}
        copied = {old: frozenset([name]) for name, (old, _) in updates.items()}
        changed: dict[Node, frozenset[str]] = {}
        for node in program.module.graph.nodes if updates else ():
            if node.op == "call_function":
                moved, altered = (
                    frozenset().union(*(s.get(x, ()) for x in node.all_input_nodes)) for s in (copied, changed)
                )
                is_copy = Call.of(node).role is Role.MOVES
                copied[node], changed[node] = (moved, altered) if is_copy else (frozenset(), moved | altered)
        for name, (_, new) in updates.items():
            sources.setdefault(name, set()).update(copied.get(new, ()), changed.get(new, ()))
            computed.update((source, name) for source in changed.get(new, ()))

    def behind(name: str) -> set[str]:
        found = [name]
        for each in found:
            found += sources.get(each, set()).difference(found)
        return set(found)

    ancestors = {name: behind(name) for name in sources}
    return {name for source, name in computed if name in ancestors[source]}


class Growth:
    """Watches the calls of methods that share `memory`, and can go on with them by repeating the last few."""

    def __init__(self, programs: Mapping[str, Program], memory: Memory) -> None:
        self._programs, self._memory = programs, memory
        # A counter beside a cache is its position, and ends with it.
        has_cache = any(row_writes(*update) for program in programs.values() for update in program.state_updates)
        self._watched = sorted(recurrent_states(programs.values(), with_integers=not has_cache))
        self._calls: deque[_Call] = deque(maxlen=_REPLAYED)
        self._count, self._reaches = 0, np.zeros(len(self._watched))
        self._last: Memory = {}

    def add(self, method: str, inputs: Sequence[Tensor], is_first: bool) -> None:
        """After the call. `is_first` says that it started from the initial state."""
        if not self._watched:
            return
        if is_first:
            self._calls.clear()
        self._calls.append((method, [x.detach().clone() for x in inputs]))
        self._count, self._reaches = 1 if is_first else self._count + 1, np.maximum(self._reaches, self._reaches_now())
        self._last = dict(self._memory)

    def unbounded(self, record: Callable[[str, Sequence[Tensor]], object]) -> set[Node]:
        """The values that would outgrow any range. If all settle, `record` gets calls from the settled state."""
        if not self._calls:
            return set()
        self._memory.update(self._last)
        work = sum(work_of(node) for method, _ in self._calls for node in calls_of(self._programs[method].module))
        rounds = min(max(_MOST_CALLS, 3 * self._count) // len(self._calls), _MOST_WORK // max(work, 1))
        try:
            growing = self._growing_after(max(rounds, 3), self._count / len(self._calls))
            if not growing and (self._reaches_now() > self._reaches * _BEYOND_CHANCE).any():
                for call in self._calls:
                    record(*call)
        except (IndexError, RuntimeError):  # a cache is full, so no sequence is longer
            return set()
        is_returned = any(not growing.isdisjoint(program.outputs) for program in self._programs.values())
        readers = {user for node in growing for user in node.users if user.op != "output"} - growing
        return growing if is_returned or not all(map(_has_flat_ends, readers)) else set()

    def _growing_after(self, rounds: int, elapsed: float) -> set[Node]:
        """Doubles the time until a round ends where it began, or the rounds are used up."""
        before, growing, elapsed, rounds = self._round(), set[Node](), elapsed + 1, rounds - 1
        states, more = self._reaches_now(), 1
        while more:
            for _ in range(more - 1):
                self._round(is_watched=False)
            start, after, least = dict(self._memory), self._round(), (1 + more / elapsed) ** _LEAST_EXPONENT
            if all(
                _reach(self._memory[n].double() - start[n].double()) <= _SETTLED * _reach(start[n])
                for n in start
                if n in self._watched
            ):
                return set()
            growing = {node for node, reach in after.items() if not reach <= before.get(node, reach) * least}
            growing = growing if (self._reaches_now() > states * least).any() else set()
            before, states, elapsed, rounds = after, self._reaches_now(), elapsed + more, rounds - more
            more = min(round(elapsed), rounds) if rounds >= elapsed / 2 or more == 1 else 0
        return growing

    def _reaches_now(self) -> Floats:
        return np.array([_reach(self._memory.get(name)) for name in self._watched])

    def _round(self, is_watched: bool = True) -> dict[Node, float]:
        reaches: dict[Node, float] = {}

        def observe(node: Node, value: Tensor) -> None:
            if value.is_floating_point():
                reaches[node] = max(reaches.get(node, 0.0), _reach(value))

        for method, inputs in self._calls:
            stateful(self._programs[method], observe=observe if is_watched else None, memory=self._memory)(inputs)
        return reaches


def _reach(value: Tensor | None) -> float:
    return float(value.double().abs().nan_to_num(0).max()) if value is not None and value.numel() else 0.0


def _has_flat_ends(node: Node) -> bool:
    """Whether it cannot tell a saturated operand from a larger one, as the tanh of an LSTM's cell cannot."""
    if (table := Pointwise.match(node)) is None:
        return False
    ends = table.expression(np.array([-1e6, -1e2, 1e2, 1e6]))
    return bool(np.allclose(ends[[0, 3]], ends[[1, 2]], atol=1e-3))
