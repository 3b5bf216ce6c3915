"""What every inspection has, and the pieces of its text."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Inspection(ABC):
    """What was found in a file of any kind."""

    kind: str
    size: int
    spending: dict[str, int]  # Bytes by purpose; they add up to `size`.
    findings: list[str]  # Empty for a valid file.

    @abstractmethod
    def details(self) -> Iterator[str]:
        """The lines that are particular to this kind of file."""

    def to_dict(self) -> dict[str, object]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [
            f"{self.kind} file of {self.size:,} bytes",
            *self.details(),
            *section("Bytes", shares(self.spending)),
            *section("Findings", self.findings or ["none"]),
        ]
        return "\n".join(map(printable, lines))


def printable(line: str) -> str:
    """The line with control characters escaped, so that a name in a file cannot steer the terminal or forge a line."""
    return line if line.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def section(title: str, lines: Iterable[str]) -> list[str]:
    """An indented block under its title, or nothing if there are no lines."""
    body = [f"  {line}" for line in lines]
    return [title, *body] if body else []


def amounts(numbers: Mapping[str, int]) -> list[str]:
    width = len(f"{max(numbers.values(), default=0):,}")
    return [f"{number:>{width},}  {name}" for name, number in numbers.items()]


def shares(sizes: Mapping[str, int]) -> list[str]:
    total = sum(sizes.values())
    return amounts({f"{size / total:6.1%}  {name}": size for name, size in sizes.items() if size})


def tensor_type(dtype: str, shape: Sequence[int] | None) -> str:
    return dtype if shape is None else f"{dtype}{list(shape)}"
