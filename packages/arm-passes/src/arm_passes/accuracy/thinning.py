"""An even selection from a stream of unknown length."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Thinned(Generic[T]):
    """Keeps every n-th item from the first on, and doubles n whenever there are more than `most`."""

    def __init__(self, most: int) -> None:
        self.items: list[T] = []
        self._most, self._stride, self._seen = most, 1, 0

    def add(self, item: T) -> None:
        if self._seen % self._stride == 0:
            self.items.append(item)
        if len(self.items) > self._most:
            self.items, self._stride = self.items[::2], 2 * self._stride
        self._seen += 1
