"""What a program can be compiled for: back ends in order of preference, and after them the CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from cortex_m_backend import CORES, CortexMBackend
from ethosu_backend import CONFIGURATIONS, EthosUBackend, U55FileBackend
from tosa_opt import Backend, BackendError, System, TosaBackend, VgfBackend
from tosa_spec import Device, TosaSpecification
from tosac.errors import TosacError, choose

if TYPE_CHECKING:
    from exir_firmware import Placement


class Unnamed(str):
    """A target that the user has not named, so that a board may take its place."""


DEFAULT_TARGET = Unnamed("ethos-u85-256")
TARGETS = (*CONFIGURATIONS, *CORES, "vgf", "TOSA-1.0+INT", "TOSA-1.0+FP", "TOSA-1.0+INT+FP", "portable")
USUAL_CPU, _USUAL_CPU_HZ = "cortex-m55", 100e6

TargetChoice: TypeAlias = str | Backend | Sequence[str | Backend]


@dataclass(frozen=True)
class Target:
    """Back ends in order of preference.

    Each operator goes to the first back end that takes it. The first one also decides the forms and the numbers.
    """

    name: str
    backends: tuple[Backend, ...]
    placement: "Placement | None" = None
    """The memories of a board that the program is for."""
    cpu_is_optional: bool = False
    """Whether its last back end is a Cortex-M that only a program with an FFT gets. Others stay with stock kernels."""

    @property
    def is_npu_alone(self) -> bool:
        return self.name in CONFIGURATIONS and [type(each) for each in self.backends] == [EthosUBackend]

    @property
    def has_cpu_beside_npu(self) -> bool:
        """Whether `followed_by` made it."""
        return self.name in CONFIGURATIONS and len(self.backends) > 1

    def followed_by(
        self, core: str, clock_hz: float | None, functions: Mapping[str, str], is_optional: bool
    ) -> "Target":
        """An NPU with its Cortex-M, which by default has the NPU's clock. The name stays."""
        (npu,) = self.backends
        assert isinstance(npu, EthosUBackend)
        clock_hz, is_in_sram = clock_hz or npu.config.clock_hz, not self.has_fast_scratch
        cpu = CortexMBackend(core, clock_hz=clock_hz, functions=functions, is_in_sram=is_in_sram)
        return replace(self, backends=(npu, cpu), cpu_is_optional=is_optional)

    def without_cpu(self) -> "Target":
        return replace(self, backends=self.backends[:-1], cpu_is_optional=False)

    @property
    def spec(self) -> TosaSpecification | None:
        return self.backends[0].device.spec if self.backends else None

    @property
    def system(self) -> System | None:
        """What the estimates are for, if any back end makes them."""
        return next(filter(None, (backend.system for backend in self.backends)), None)

    @property
    def has_fast_scratch(self) -> bool:
        return bool(self.system and self.system.has_fast_scratch)

    @property
    def has_fast_weights(self) -> bool:
        return bool(self.system and self.system.has_fast_weights)

    @property
    def has_float(self) -> bool:
        return any(backend.device.spec.support_float() for backend in self.backends)

    @property
    def has_shapes(self) -> bool:
        """Whether its graphs can have axes of unknown size."""
        return bool(self.spec and "shape" in self.spec.extensions)

    @property
    def keeps_symbols(self) -> bool:
        """Whether dynamic axes stay symbolic. Otherwise its graphs are static, and inputs are padded to their sizes."""
        return self.has_shapes or not self.backends

    @property
    def compresses_weights(self) -> bool:
        return any(backend.compresses_weights for backend in self.backends)

    @property
    def shares_constants(self) -> bool:
        return any(backend.shares_constants for backend in self.backends)

    def backend_for(self, device: Device) -> Backend:
        return next(backend for backend in self.backends if backend.device is device)

    def backend_of(self, delegate: str) -> Backend:
        return next(backend for backend in self.backends if backend.delegate == delegate)

    def check(self) -> None:
        """Raises now, not after calibration, if a back end's tool is missing or wrongly configured."""
        try:
            for backend in self.backends:
                backend.check()
        except BackendError as error:
            raise TosacError(str(error)) from error

    def check_firmware(self) -> None:
        if not all(backend.suits_firmware for backend in self.backends):
            raise TosacError(
                f"Firmware is for a Cortex-M, which cannot run {self.name}. Pick an Ethos-U, a Cortex-M, or portable."
            )


def parse_target(
    given: TargetChoice,
    system_config: str | None = None,
    memory_mode: str | None = None,
    ini: Path | None = None,
    runtime_weights: bool = True,
    debug_info: bool = False,
    vela_sections: str = "",
    cpu_hz: float | None = None,
    functions: Mapping[str, str] | None = None,
) -> Target:
    """The target of these back ends and names, in any letter case. Vela's settings are for an NPU given by its name."""
    names, backends, has_used_settings = list[str](), list[Backend](), False
    for each in given if isinstance(given, list | tuple) and given else [given]:
        names.append(name := each.name if isinstance(each, Backend) else _spelled(str(each)))
        if isinstance(each, Backend):
            backends.append(each)
        elif name in CONFIGURATIONS:
            backends.append(
                EthosUBackend(
                    name,
                    system_config=system_config,
                    memory_mode=memory_mode,
                    vela_config=ini,
                    runtime_weights=runtime_weights,
                    vela_sections=vela_sections,
                )
            )
            has_used_settings = True
        elif name in CORES:
            backends.append(CortexMBackend(name, clock_hz=cpu_hz or _USUAL_CPU_HZ, functions=functions))
        elif name != "portable":
            backends.append(VgfBackend(debug_info) if name == "vgf" else _for_files(name))
    target = Target(", ".join(names), tuple(backends))
    if (system_config or memory_mode or ini) and not has_used_settings:
        raise TosacError(f"Vela's settings mean nothing to {target.name}. Drop them, or choose an Ethos-U target.")
    if not runtime_weights and any(backend.device.has_runtime_weights for backend in backends):
        raise TosacError(f"Give runtime_weights=False to the back end of {target.name}, since it is made already.")
    if "portable" in names[:-1]:
        raise TosacError(f"In the target {target.name}, portable would take every operator. Put it last, or drop it.")
    if min(len({each.delegate for each in backends}), len({each.device for each in backends})) < len(backends):
        raise TosacError(f"Two back ends of the target {target.name} have the same delegate or device. Drop one.")
    return target


def _spelled(typed: str) -> str:
    """A target's name in its usual spelling. Every TOSA specification string is a name too."""
    head, *extras = typed.strip().lower().split("+")
    if not (head.startswith("tosa-") and extras):
        return choose("target", typed, TARGETS)
    return "+".join([head.upper(), *(word.upper() if word in ("int", "fp") else word for word in extras)])


def _for_files(text: str) -> Backend:
    try:
        spec = TosaSpecification.create_from_string(text)
    except ValueError as error:
        raise TosacError(f"Unknown target {text!r}: {error}. Write it like TOSA-1.0+INT+int16.") from error
    return U55FileBackend(spec) if spec.is_U55_subset else TosaBackend(spec)
