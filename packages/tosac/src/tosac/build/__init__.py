"""From a lowered FX program to an ExecuTorch program."""

from tosac.build.program import Body, link_methods

__all__ = ["Body", "link_methods"]
