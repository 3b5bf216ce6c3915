"""The stages of a compilation, in order."""

from tosac.pipeline.outcome import Outcome, Partition, Placement, Port
from tosac.pipeline.stages import run_pipeline

__all__ = ["Outcome", "Partition", "Placement", "Port", "run_pipeline"]
