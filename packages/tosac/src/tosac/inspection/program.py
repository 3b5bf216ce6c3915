"""The inspection of a `.pte` file."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from exir_schema import STOCK_KERNELS, MethodSummary, ValueSummary, summarize_program
from tosac.inspection.delegate import Delegate, inspect_delegate
from tosac.inspection.result import Inspection, amounts, section, tensor_type


@dataclass(frozen=True)
class MethodInspection:
    """What is inside one method of a `.pte` file."""

    name: str
    inputs: list[ValueSummary]
    outputs: list[ValueSummary]
    arenas: list[int]
    operators: dict[str, int]
    external_keys: list[str]
    delegates: list[Delegate]
    disassembly: list[str]

    def details(self) -> Iterator[str]:
        yield from section("Inputs", map(_describe, self.inputs))
        yield from section("Outputs", map(_describe, self.outputs))
        yield from section("Memory", (f"arena {n}: {size:,} bytes" for n, size in enumerate(self.arenas, 1)))
        operators = {
            name if name in STOCK_KERNELS else f"{name} (needs a kernel library of its own)": calls
            for name, calls in self.operators.items()
        }
        yield from section("Operators", amounts(operators))
        yield from section("Needs from a .ptd file", self.external_keys)
        for index, delegate in enumerate(self.delegates):
            title = f"Delegate {index}: {delegate.backend}, {delegate.size:,} bytes"
            yield from section(title, delegate.details()) or [title]
        yield from section("Disassembly", self.disassembly)


@dataclass(frozen=True)
class ProgramInspection(Inspection):
    """What is inside a `.pte` file."""

    methods: list[MethodInspection]
    named_blobs: dict[str, int]

    def details(self) -> Iterator[str]:
        for method in self.methods:
            yield from section(f"Method {method.name}", method.details())
        yield from section("Named blobs", amounts(self.named_blobs))


def inspect_program(path: Path, verbose: bool = False) -> ProgramInspection:
    summary = summarize_program(path)
    methods = [_method(method, verbose) for method in summary.methods]
    findings = [str(finding) for finding in summary.findings]
    for method in methods:
        for index, delegate in enumerate(method.delegates):
            findings += (f"{method.name}, delegate {index}: {finding}" for finding in delegate.findings)
    return ProgramInspection(".pte", summary.size, summary.spending, findings, methods, summary.named_blobs)


def _method(summary: MethodSummary, verbose: bool) -> MethodInspection:
    return MethodInspection(
        name=summary.name,
        inputs=summary.inputs,
        outputs=summary.outputs,
        arenas=summary.arenas,
        operators=summary.operators,
        external_keys=summary.external_keys,
        delegates=[inspect_delegate(delegate, verbose) for delegate in summary.delegates],
        disassembly=summary.disassembly,
    )


def _describe(value: ValueSummary) -> str:
    words = [f"%{value.index}: {tensor_type(value.type, value.shape)}"]
    if value.dynamic:
        words.append("or smaller")
    if value.dim_order and value.dim_order != sorted(value.dim_order):
        words.append(f"in order {value.dim_order}")
    if value.shape is not None:
        words.append("in an arena" if value.planned else "outside the arenas")
    return " ".join(words)
