"""Unique names for the things that a file or a text refers to by name."""

from collections.abc import Iterable
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")


class Names(Generic[T]):
    """Gives each thing a name of its own. The first thing that asks for a name keeps it."""

    def __init__(self, wishes: Iterable[str]) -> None:
        self._reserved = set(wishes)
        self._taken: set[str] = set()
        self._numbers = count()
        self.given: dict[T, str] = {}

    def fresh(self, wish: str, fallback: str) -> str:
        name = wish
        while not name or name in self._taken or (name != wish and name in self._reserved):
            name = f"{wish or fallback}_{next(self._numbers)}"
        self._taken.add(name)
        return name

    def of(self, thing: T, wish: str, fallback: str) -> str:
        if thing not in self.given:
            self.given[thing] = self.fresh(wish, fallback)
        return self.given[thing]
