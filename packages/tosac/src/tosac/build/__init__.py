"""From a lowered FX program to an ExecuTorch program."""

from tosac.build.program import Body, flash_of, link_methods
from tosac.build.sources import Sites, etrecord_of

__all__ = ["Body", "Sites", "etrecord_of", "flash_of", "link_methods"]
