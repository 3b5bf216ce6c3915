"""Back ends: each turns one TOSA file into the payload of one delegate."""

from tosac.backends.base import Backend
from tosac.backends.ethos_u import EthosUBackend
from tosac.backends.results import BackendRejected, Compiled, Estimate, LayerEstimate, TensorUse
from tosac.backends.tosa import TosaBackend
from tosac.backends.vgf import VgfBackend
from tosac.errors import TosacError
from tosac.options import Options
from tosac.targets import ETHOS_U_BACKEND, TOSA_BACKEND, VGF_BACKEND, Target

__all__ = [
    "BackendRejected",
    "Compiled",
    "Estimate",
    "LayerEstimate",
    "TensorUse",
    "check_backend",
    "compile_partition",
]

_BACKENDS: dict[str | None, type[Backend]] = {
    ETHOS_U_BACKEND: EthosUBackend,
    TOSA_BACKEND: TosaBackend,
    VGF_BACKEND: VgfBackend,
}


def check_backend(target: Target, options: Options) -> None:
    """Raise now, not after calibration, if the back end is missing or wrongly configured."""
    if target.npu is None and (options.system_config or options.memory_mode or options.vela_config):
        raise TosacError(f"Vela's settings mean nothing to {target.name}. Drop them, or choose an Ethos-U target.")
    if target.backend is not None:
        _BACKENDS[target.backend](target, options)


def compile_partition(tosa: bytes, target: Target, options: Options) -> Compiled:
    """Compile one TOSA file. Raises `BackendRejected` where another graph might be accepted."""
    return _BACKENDS[target.backend](target, options).compile(tosa)
