"""Back ends: each turns one TOSA file into the payload of one delegate."""

from tosac.backends.ethos_u import compile_for_ethos_u
from tosac.backends.results import BackendRejected, Compiled, Estimate, LayerEstimate, TensorUse
from tosac.backends.vela_config import vela_config
from tosac.backends.vgf import convert_to_vgf, find_converter
from tosac.build import DIGEST_KEY, Payload, tosa_digest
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


def check_backend(target: Target, options: Options) -> None:
    """Raise now, not after calibration, if the back end is missing or wrongly configured."""
    if target.backend == ETHOS_U_BACKEND:
        vela_config(target, options)
    elif options.system_config or options.memory_mode or options.vela_config:
        raise TosacError(f"Vela's settings mean nothing to {target.name}. Drop them, or choose an Ethos-U target.")
    elif target.backend == VGF_BACKEND:
        find_converter()


def compile_partition(tosa: bytes, target: Target, options: Options) -> Compiled:
    """Compile one TOSA file. Raises `BackendRejected` where another graph might be accepted."""
    specs = {"tosa_spec": str(target.spec).encode()}
    if target.backend == TOSA_BACKEND:
        return Compiled(Payload(TOSA_BACKEND, tosa, specs), None)
    specs |= {"target": target.name.encode(), DIGEST_KEY: tosa_digest(tosa)}
    if target.backend == VGF_BACKEND:
        return Compiled(Payload(VGF_BACKEND, convert_to_vgf(tosa), specs), None)
    data, estimate = compile_for_ethos_u(tosa, target, options)
    return Compiled(Payload(ETHOS_U_BACKEND, data, specs), estimate)
