"""A template of `templates/kernels` with its operands."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

from exir_firmware.plain.numbers import converted, literal, sum_type, working_type
from exir_firmware.rendering import render

_HELPERS = {"converted": converted, "literal": literal, "sum_type": sum_type, "working_type": working_type}


class Unsupported(Exception):
    """This use of a kernel has no plain C."""


class Kernel:
    """A template of C with its operands. It is filled in only when firmware is written, not to find a footprint."""

    def __init__(self, template: str, /, **operands: object) -> None:
        self._template, self._operands = template, operands

    @cached_property
    def lines(self) -> list[str]:
        """Its statements, indented by their braces."""
        text, lines, depth = render(f"kernels/{self._template}.c", **_HELPERS, **self._operands), [], 0
        for line in filter(None, map(str.strip, text.splitlines())):
            depth -= line.startswith("}")
            lines.append("    " * depth + line)
            depth += line.endswith("{")
        return lines


Binding: TypeAlias = Callable[..., list[Kernel]]
