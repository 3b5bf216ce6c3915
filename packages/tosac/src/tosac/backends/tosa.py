"""TOSA: the file itself is the payload."""

from tosac.backends.base import Backend
from tosac.backends.results import Compiled
from tosac.build import Payload
from tosac.options import Options
from tosac.targets import TOSA_BACKEND, Target


class TosaBackend(Backend):
    def __init__(self, target: Target, options: Options) -> None:
        self._specs = {"tosa_spec": str(target.spec).encode()}

    def compile(self, tosa: bytes) -> Compiled:
        return Compiled(Payload(TOSA_BACKEND, tosa, self._specs), None)
