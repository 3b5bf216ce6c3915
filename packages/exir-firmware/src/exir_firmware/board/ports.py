"""Arrays as the bytes of a firmware's ports, and back."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from exir_firmware.errors import FirmwareError
from exir_firmware.machine import Array
from exir_firmware.manifest import CMethod, CPort
from vm_builder import TensorType


def input_bytes(method: CMethod, inputs: Sequence[ArrayLike]) -> list[bytes]:
    arrays = list(map(np.asarray, inputs))
    given, wanted = [(a.dtype, a.shape) for a in arrays], [(_dtype(port), port.shape) for port in method.inputs]
    if given != wanted:
        takes, got = (", ".join(f"{dtype}{list(shape)}" for dtype, shape in each) for each in (wanted, given))
        raise FirmwareError(f"{method.name} takes {takes or 'nothing'}, but was given {got or 'nothing'}.")
    return [array.tobytes() for array in arrays]


def output_array(port: CPort, data: bytes) -> Array:
    return np.frombuffer(data, _dtype(port)).reshape(port.shape).copy()


def _dtype(port: CPort) -> np.dtype[np.generic]:
    return TensorType((), port.dtype).dtype
