"""What a program can be compiled for."""

from dataclasses import dataclass

from tosa_spec import NPUS, Npu, TosaSpecification
from tosac.errors import TosacError, choose

DEFAULT_TARGET = "ethos-u85-256"
ETHOS_U_BACKEND = "EthosUBackend"
VGF_BACKEND = "VgfBackend"
TOSA_BACKEND = "TOSABackend"


@dataclass(frozen=True)
class Target:
    """`backend` is the name of the runtime's delegate, and `npu` a key of `tosa_spec.NPUS`."""

    name: str
    spec: TosaSpecification | None
    backend: str | None
    npu: str | None = None
    macs_per_cycle: int | None = None


def _ethos_u(npu: Npu, macs: int) -> Target:
    return Target(f"ethos-{npu.name}-{macs}", npu.spec, ETHOS_U_BACKEND, npu.name, macs)


def _tosa(text: str) -> Target:
    spec = TosaSpecification.create_from_string(text)
    return Target(text, spec, TOSA_BACKEND)


TARGETS = {
    target.name: target
    for target in (
        *(_ethos_u(npu, macs) for npu in NPUS.values() for macs in npu.sizes),
        Target("vgf", TosaSpecification.create_from_string("TOSA-1.0+INT+FP+int16+int4"), VGF_BACKEND),
        *(_tosa(f"TOSA-1.0+{profiles}") for profiles in ("INT", "FP", "INT+FP")),
        Target("portable", None, None),
    )
}


def parse_target(text: str) -> Target:
    """The target with this name in any letter case. Every TOSA specification string names one."""
    head, *extras = str(text).strip().lower().split("+")
    if not (head.startswith("tosa-") and extras):
        return TARGETS[choose("target", text, TARGETS)]
    try:
        return _tosa("+".join([head.upper(), *(word.upper() if word in ("int", "fp") else word for word in extras)]))
    except ValueError as error:
        raise TosacError(f"Unknown target {text!r}: {error}. Write it like TOSA-1.0+INT+int16.") from error
