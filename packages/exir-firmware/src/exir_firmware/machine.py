"""Runs a program in Python, to find the results that its self-test expects."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ethosu_sim import Payload, Simulator
from exir_firmware.delegates import ETHOS_U_BACKEND
from exir_firmware.errors import FirmwareError
from exir_schema import Program
from vm_builder import Delegate, MissingFunctionError, VirtualMachine, VMError, from_program

Array: TypeAlias = NDArray[np.generic]


def simulated_machine(program: Program, kernels: Mapping[str, Callable[..., object]] | None = None) -> VirtualMachine:
    """A machine on which ethosu-sim runs the delegates. It can quantize and dequantize; `kernels` adds the others."""

    def load(delegate: Delegate) -> Callable[..., None]:
        simulator = Simulator(Payload.read(delegate.data.tobytes(), program.named_blobs()))
        count = len(simulator.payload.inputs)

        def run(*arrays: Array) -> None:
            for out, result in zip(arrays[count:], simulator.run(arrays[:count]), strict=True):
                out[...] = result.reshape(-1).view(out.dtype).reshape(out.shape)

        return run

    try:
        executable = from_program(program, share_arenas=True)
        return VirtualMachine(executable, registry={**_KERNELS, **(kernels or {})}, backends={ETHOS_U_BACKEND: load})
    except MissingFunctionError as error:
        raise FirmwareError(
            f"The self-test's results need the kernels {', '.join(error.names)}. "
            "Pass them to simulated_machine, or give SelfTest calls with their results."
        ) from error
    except VMError as error:
        raise FirmwareError(f"The program cannot be loaded: {error}") from error


def _quantize(x: Array, scale: float, zero_point: int, low: int, high: int, _dtype: int, out: Array) -> None:
    """Quantizes as ExecuTorch does, by a float32 reciprocal. Dividing would round some values the other way."""
    with np.errstate(over="ignore"):
        steps = np.rint(x.astype(np.float32) * (np.float32(1) / np.float32(scale))).astype(np.float64)
    out[...] = np.nan_to_num(np.clip(steps + zero_point, low, high))


def _dequantize(x: Array, scale: float, zero_point: int, *rest: Array) -> None:
    rest[-1][...] = (x.astype(np.int32) - zero_point).astype(np.float32) * np.float32(scale)


_KERNELS: dict[str, Callable[..., object]] = {
    "quantized_decomposed::quantize_per_tensor.out": _quantize,
    "quantized_decomposed::dequantize_per_tensor.out": _dequantize,
}
