"""The NPU of the virtual board."""

from dataclasses import dataclass

import numpy as np

from ethosu_sim import Payload, Port, Simulator, SimulatorError
from exir_firmware.errors import FirmwareError

_SCRATCH_REGION = 1


@dataclass(frozen=True)
class Job:
    """What the driver was given."""

    commands: bytes
    weights: bytes
    scratch: bytes
    fast_scratch_size: int


class SimulatedNpu:
    """Gives the scratch as a job leaves it. Like a real NPU, it is not told where the inputs and outputs are."""

    def __init__(self) -> None:
        self._simulators: dict[tuple[bytes, bytes, int, int], Simulator] = {}

    def __call__(self, job: Job) -> bytes:
        size = len(job.scratch)
        key, whole = (job.commands, job.weights, size, job.fast_scratch_size), (Port((size,), 1, 0, _SCRATCH_REGION),)
        try:
            if key not in self._simulators:
                payload = Payload(job.commands, job.weights, size, whole, whole)
                self._simulators[key] = Simulator(payload, fast_scratch_size=job.fast_scratch_size)
            return self._simulators[key].run([np.frombuffer(job.scratch, np.int8)])[0].tobytes()
        except SimulatorError as error:
            raise FirmwareError(f"The NPU cannot run the job that the firmware gave it: {error}.") from error
