"""What can be seen inside a delegate's payload."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ethosu_backend import EthosUBackend
from ethosu_sim import Port, SimulatorError, disassemble, read_blocks, read_ports
from exir_schema import DelegateSummary
from tosa_opt import BackendError
from tosa_spec import TosaError, TosaSpecification
from tosac.errors import TosacError
from tosac.inspection.graph import GraphInspection, inspect_graph
from tosac.inspection.result import amounts, section
from tosac.payloads import graph_in


@dataclass(frozen=True)
class EthosUPayload:
    """The blocks, ports and commands of an Ethos-U payload."""

    blocks: dict[str, int]
    scratch: int
    inputs: list[Port]
    outputs: list[Port]
    commands: list[str] = field(default_factory=list)

    def details(self) -> Iterator[str]:
        yield f"scratch: {self.scratch:,} bytes"
        yield from section("Blocks", amounts(self.blocks))
        for title, ports in (("Inputs", self.inputs), ("Outputs", self.outputs)):
            lines = (f"{list(port.shape)} of {port.element_size}-byte elements at {port.offset}" for port in ports)
            yield from section(title, lines)
        yield from section("Commands", self.commands)


@dataclass
class Delegate:
    """A delegate of a method, with what could be read of its payload."""

    backend: str
    size: int
    compile_specs: dict[str, str]
    ethos_u: EthosUPayload | None = None
    tosa: GraphInspection | None = None
    findings: list[str] = field(default_factory=list)

    def details(self) -> Iterator[str]:
        yield from section("Compile specs", (f"{key}: {value}" for key, value in self.compile_specs.items()))
        if contents := self.ethos_u or self.tosa:
            yield from contents.details()


def inspect_delegate(summary: DelegateSummary, verbose: bool = False) -> Delegate:
    specs = {key: value.decode(errors="backslashreplace") for key, value in summary.compile_specs.items()}
    delegate = Delegate(summary.backend, len(summary.payload), specs)
    try:
        if summary.backend == EthosUBackend.delegate:
            delegate.ethos_u = _ethos_u(summary.payload, verbose)
        elif (tosa := graph_in(summary.backend, summary.payload)) is not None:
            spec = TosaSpecification.create_from_string(specs["tosa_spec"]) if "tosa_spec" in specs else None
            delegate.tosa = inspect_graph(tosa, spec)
            delegate.findings += delegate.tosa.findings
    except SimulatorError as error:
        delegate.findings.append(f"Ethos-U: {error}")
    except (BackendError, TosacError, TosaError, ValueError) as error:
        delegate.findings.append(str(error))
    return delegate


def _ethos_u(payload: memoryview, verbose: bool) -> EthosUPayload:
    blocks = dict(read_blocks(payload))
    needed = ("vela_bin_stream", "cmd_data", "weight_data", "scratch_size", "inputs", "outputs", "vela_end_stream")
    if missing := [name for name in needed if name not in blocks]:
        raise TosacError(f"The Ethos-U payload lacks the blocks {', '.join(missing)}.")
    sizes = {name: len(block) for name, block in blocks.items()}
    scratch = int.from_bytes(blocks["scratch_size"][:4], "little")
    inputs, outputs = (list(read_ports(blocks[side])) for side in ("inputs", "outputs"))
    return EthosUPayload(sizes, scratch, inputs, outputs, list(disassemble(blocks["cmd_data"])) if verbose else [])
