"""What a delegate carries in the file."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

DIGEST_KEY = "tosa_digest"


@dataclass(frozen=True)
class Payload:
    backend: str
    data: bytes
    compile_specs: Mapping[str, bytes]


def tosa_digest(tosa: bytes) -> bytes:
    """The compile spec, under `DIGEST_KEY`, that ties a payload to the TOSA file it was compiled from."""
    return hashlib.sha256(tosa).hexdigest()[:16].encode()
