"""From a lowered FX program to an ExecuTorch program."""

from tosac.build.payload import DIGEST_KEY, Payload, tosa_digest

__all__ = ["DIGEST_KEY", "Payload", "tosa_digest"]
