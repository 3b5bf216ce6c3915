"""Minimum cuts, by push-relabel. Importing a graph library takes longer than a whole assignment does."""

from collections import deque


class Cut:
    """Minimises a sum of terms over variables that are 0 or 1."""

    def __init__(self) -> None:
        # A variable's excess is its capacity from the source (side 0), less its capacity to the sink (side 1).
        self._excess: list[float] = []
        self._arcs: list[dict[int, float]] = []

    def variable(self, cost: float = 0) -> int:
        """A new variable that costs `cost`, which may be negative, when it is 1."""
        self._excess.append(cost)
        self._arcs.append({})
        return len(self._arcs) - 1

    def charge(self, variable: int, cost: float) -> None:
        self._excess[variable] += cost

    def charge_pair(self, zero: int, one: int, cost: float) -> None:
        """Adds `cost`, which is not negative, when `zero` is 0 and `one` is 1."""
        if cost and zero != one:
            self._arcs[zero][one] = self._arcs[zero].get(one, 0) + cost
            self._arcs[one].setdefault(zero, 0)

    def solve(self) -> list[bool]:
        """The cheapest values, and of those the ones with the fewest 1s."""
        excess, arcs, count = self._excess, self._arcs, len(self._arcs)
        while True:
            height = self._distances_to_sink()
            active = deque(node for node in range(count) if excess[node] > 0 and height[node] < count)
            if not active:
                return [level < count for level in height]
            # Heights drift from the true distances, so they are measured again after about one visit a node.
            for _ in range(count + len(active)):
                if not active:
                    break
                node = active.popleft()
                lowest = count
                for other, capacity in arcs[node].items():
                    if capacity <= 0:
                        continue
                    if height[other] >= height[node]:
                        lowest = min(lowest, height[other])
                        continue
                    flow = min(capacity, excess[node])
                    arcs[node][other] -= flow
                    arcs[other][node] += flow
                    excess[node] -= flow
                    if excess[other] <= 0 < excess[other] + flow:
                        active.append(other)
                    excess[other] += flow
                    if excess[node] <= 0:
                        break
                else:
                    height[node] = lowest + 1
                    if height[node] < count:
                        active.append(node)

    def _distances_to_sink(self) -> list[int]:
        arcs, count = self._arcs, len(self._arcs)
        height = [0 if excess < 0 else count for excess in self._excess]
        reached = [node for node in range(count) if not height[node]]
        for node in reached:
            for other in arcs[node]:
                if height[other] == count and arcs[other][node] > 0:
                    height[other] = height[node] + 1
                    reached.append(other)
        return height
