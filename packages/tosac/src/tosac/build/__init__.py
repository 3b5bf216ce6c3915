"""From a lowered FX program to an ExecuTorch program."""

from tosac.build.payload import DIGEST_KEY, Payload, tosa_digest
from tosac.build.program import build_program

__all__ = ["DIGEST_KEY", "Payload", "build_program", "tosa_digest"]
