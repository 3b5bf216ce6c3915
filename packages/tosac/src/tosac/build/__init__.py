"""From a lowered FX program to an ExecuTorch program."""

from tosac.build.payload import DIGEST_KEY, Payload, tosa_digest
from tosac.build.program import Body, link_methods

__all__ = ["DIGEST_KEY", "Body", "Payload", "link_methods", "tosa_digest"]
