"""What this package raises and reports."""

from collections.abc import Sequence
from dataclasses import dataclass


class ExirError(Exception):
    """The base of this package's errors; raised itself for a program that cannot be read from or written."""


class FormatError(ExirError):
    """The bytes or text are not a whole, well-formed file of the expected kind."""


@dataclass(frozen=True)
class Finding:
    """One broken rule. `rule` is a stable name for programs to match; `where` and `message` are for people."""

    rule: str
    where: str
    message: str

    def __str__(self) -> str:
        return f"{self.where}: {self.message} [{self.rule}]"


class VerificationError(ExirError):
    """The ExecuTorch runtime would refuse this program, abort on it, or compute wrong numbers."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(findings)
        self.findings = list(findings)

    def __str__(self) -> str:
        shown = [f"  {finding}" for finding in self.findings[:10]]
        if len(self.findings) > len(shown):
            shown.append(f"  and {len(self.findings) - len(shown)} more")
        return "\n".join(["the program is not valid:", *shown])


def check_is_whole(newer_tables: Sequence[str]) -> None:
    """A field's type is not in the file, so one that the schema does not know cannot be carried over."""
    if newer_tables:
        raise ExirError(
            f"writing would drop the fields of a newer schema that the file has in {', '.join(newer_tables)}; "
            "use a newer exir-schema, or set newer_tables to () to give them up"
        )
