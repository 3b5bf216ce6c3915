"""The choices that shape one compilation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from cortex_m_backend import CORES
from tosac.errors import TosacError, choose

if TYPE_CHECKING:
    from tosac.option_types import (
        Classes,
        Constants,
        Decibels,
        Drop,
        File,
        Flag,
        FlashLimit,
        Function,
        Kernels,
        Name,
        Normalizations,
        Overrides,
        Passes,
        Ports,
        RamLimit,
        Rate,
        Rules,
        Shapes,
        SramLimit,
    )

CPUS = ("auto", *CORES, "portable")
_FLOATS = ("fp16", "bf16", "fp8", "mxfp8", "mxfp4")
PRECISIONS = ("int8", "a16w8", *_FLOATS, "auto")
OVERRIDES = ("int8", "a16w8", "a16w16", "int4", *_FLOATS, "float")
WEIGHT_BITS: tuple[int | str, ...] = (8, 4, "auto")
IO_TYPES = ("float", "int8", "int16", "uint8")
GOALS = ("performance", "size")
RUNTIMES = ("executorch", "none")
SELF_TESTS = ("synthetic", "calibration")
ALL_PORTS = "*"

Sizes: TypeAlias = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
"""For each dynamic input, a shape or several."""
MeanAndStd: TypeAlias = tuple[float | Sequence[float], float | Sequence[float]]


@dataclass(frozen=True)
class Options:
    """The keywords of `tosac.compile`, checked, with every choice in lower case. docs/options.md explains them.

    Each field is checked against its type. `tosac.option_types` has the types that say more than Python's own.
    """

    precision: str = "auto"
    min_sqnr_db: Decibels = 20.0
    accept_loss: Flag = False
    weight_bits: int | str = 8
    overrides: Overrides = field(default_factory=dict)
    io: str = "float"
    channels_last_io: Flag = False
    fallback: Flag = True
    optimize: str = "performance"
    max_sram: SramLimit = None
    max_flash: FlashLimit = None
    sizes: Shapes = field(default_factory=dict)
    passes: Passes = ()
    rules: Rules = ()
    dump_passes: File = None
    system_config: Name = None
    memory_mode: Name = None
    vela_config: File = None
    verify: Flag = True
    max_ram: RamLimit = None
    trust_pickle: Flag = False
    ports: Ports = field(default_factory=dict)
    """What `io` says of single ports: a type, or the input to which an output is tied."""
    normalize: Normalizations = field(default_factory=dict)
    runtime: str = "executorch"
    overlap_io: Flag = False
    runtime_weights: Flag = True
    stack_traces: Flag = False
    preprocess: Function = None
    sample_rate: Rate = None
    classes: Classes = ()
    metric: Function = None
    max_metric_drop: Drop = None
    dynamic: Flag = False
    constants: Constants = field(default_factory=dict)
    board: File = None
    """A board's name, or its file."""
    cpu: str = "auto"
    kernels: Kernels = field(default_factory=dict)

    @property
    def widens(self) -> bool:
        return self.precision == "auto" and not self.accept_loss

    def __post_init__(self) -> None:
        from tosac.option_types import checked_fields  # It imports pydantic and torch, which --help need not wait for.

        self._set(
            precision=choose("precision", self.precision, PRECISIONS),
            weight_bits=_weight_bits(self.weight_bits),
            io=choose("I/O type", self.io, IO_TYPES),
            optimize=choose("optimization goal", self.optimize, GOALS),
            runtime=choose("runtime", self.runtime, RUNTIMES),
            cpu=choose("CPU", self.cpu, CPUS),
        )
        self._set(**checked_fields(Options, vars(self)))
        self._set(overrides={key: choose(f"precision for {key}", to, OVERRIDES) for key, to in self.overrides.items()})

    def _set(self, **values: object) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)


def options_from(io: str | Mapping[str, str], **keywords: Any) -> Options:
    """Takes the keywords as users give them: in any form that their types convert, and None for some defaults."""
    all_ports, single_ports = _split_io(io)
    optional = "precision", "min_sqnr_db", "overrides", "normalize", "sizes", "constants", "passes", "rules", "classes"
    empty = [name for name in (*optional, "cpu", "kernels") if keywords[name] is None]
    return Options(io=all_ports, ports=single_ports, **{k: v for k, v in keywords.items() if k not in empty})


def _weight_bits(given: int | str) -> int | str:
    for choice in WEIGHT_BITS:
        if str(given).strip().lower() in (str(choice), f"{choice}.0"):
            return choice
    raise TosacError(f"Weights cannot have {given!r} bits. Choose 8 or 4, or auto.")


def _split_io(io: str | Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The type of all ports, and what is said of single ones."""
    ports = dict(io) if isinstance(io, Mapping) else {ALL_PORTS: io}
    return ports.pop(ALL_PORTS, Options.io), ports
