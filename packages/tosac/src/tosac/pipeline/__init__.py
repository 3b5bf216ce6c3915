"""The stages of a compilation, in order."""

from tosac.pipeline.outcome import Outcome, Partition, Placement, Port, about_each
from tosac.pipeline.stages import compile_methods

__all__ = ["Outcome", "Partition", "Placement", "Port", "about_each", "compile_methods"]
