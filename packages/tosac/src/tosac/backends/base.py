"""What every back end does."""

from typing import Protocol

from tosac.backends.results import Compiled
from tosac.build import DIGEST_KEY, Payload, tosa_digest
from tosac.options import Options
from tosac.targets import Target


class Backend(Protocol):
    """Compiles TOSA files for one target, with one set of options."""

    def __init__(self, target: Target, options: Options) -> None:
        """Raises `TosacError` if its tool is missing or wrongly configured."""

    def compile(self, tosa: bytes) -> Compiled:
        """Raises `BackendRejected` where another graph might be accepted."""


def payload_from(tosa: bytes, data: bytes, target: Target) -> Payload:
    """A payload that is not itself TOSA. It names its source, so that the host can find the graph to run."""
    specs = {"tosa_spec": str(target.spec).encode(), "target": target.name.encode(), DIGEST_KEY: tosa_digest(tosa)}
    return Payload(str(target.backend), data, specs)
