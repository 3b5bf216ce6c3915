"""Merges sets that have members in common."""

from collections.abc import Collection, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def merge_overlapping(sets: Iterable[Collection[T]]) -> list[set[T]]:
    """Disjoint unions of the sets. Each stands where the last of its parts stood."""
    unions: dict[int, set[T]] = {}
    places: dict[T, int] = {}
    for place, members in enumerate(sets):
        touched = {places[member] for member in members if member in places}
        unions[place] = set(members).union(*map(unions.pop, touched))
        places |= dict.fromkeys(unions[place], place)
    return list(unions.values())
