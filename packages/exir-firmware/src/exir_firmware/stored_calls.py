"""The self-test's calls as firmware stores them: bytes, and how far each result may be off."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from exir_firmware.errors import FirmwareError
from exir_firmware.exactness import chooses_among_zeros, is_exact
from exir_firmware.machine import Array
from exir_firmware.self_test import SampleCall
from exir_firmware.signatures import MethodSignature, Port, extents_of, misfit_of
from exir_schema import Program

_TOLERANCE = 0.02  # of an output's largest value
_SINGLE = np.finfo(np.float32)


@dataclass(frozen=True)
class Stored:
    """The bytes of a tensor and, for a bounded port, of its shape. An output has a `tolerance`, in its own units."""

    data: bytes
    extents: bytes
    tolerance: float


@dataclass(frozen=True)
class StoredCall:
    """A call of the method with that number."""

    method: int
    inputs: list[Stored]
    outputs: list[Stored]


def stored_calls(
    program: Program, signatures: Sequence[MethodSignature], calls: Sequence[SampleCall]
) -> list[StoredCall]:
    if not calls:
        raise FirmwareError("The self-test has no call. Give it at least one.")
    names, stored = [signature.name for signature in signatures], []
    allow = _rounding if not is_exact(program) else _either_zero if chooses_among_zeros(program) else _nothing
    for call in calls:
        if call.method not in names:
            raise FirmwareError(f"The self-test calls {call.method!r}, but the program has {', '.join(names)}.")
        signature = signatures[number := names.index(call.method)]
        inputs = _stored(call.inputs, signature.inputs, f"{call.method} takes", _nothing)
        outputs = _stored(call.outputs, signature.outputs, f"{call.method} gives", allow)
        stored.append(StoredCall(number, inputs, outputs))
    return stored


def _stored(
    given: Sequence[Array], ports: Sequence[Port], subject: str, allow: Callable[[Array], float]
) -> list[Stored]:
    arrays = list(map(np.asarray, given))
    if misfit := misfit_of(ports, arrays):
        raise FirmwareError(f"{subject} {misfit[0]}, but the self-test's call has {misfit[1]}.")
    return [Stored(x.tobytes(), extents_of(port, x.shape), allow(x)) for x, port in zip(arrays, ports, strict=True)]


def _nothing(_: Array) -> float:
    return 0.0


def _either_zero(result: Array) -> float:
    """Any tolerance has floats compared by their values, and not by their bits."""
    return float(_SINGLE.tiny) if result.dtype.name in ("float32", "float64") and not result.all() else 0.0


def _rounding(result: Array) -> float:
    """How far a result may be off, since a float's last bit can move it by a step. Indices and flags must be exact."""
    if result.dtype.kind not in "biu":
        magnitudes = np.abs(result).astype(np.float64)
        return _TOLERANCE * float(magnitudes[magnitudes <= _SINGLE.max].max(initial=0))
    is_quantized = result.dtype.name in ("int8", "uint8", "int16")
    return _TOLERANCE * 2.0 ** (8 * result.itemsize - 1) if is_quantized else 0.0
