"""Facts about canonical graphs."""

from arm_passes.analysis.ranges import integer_ranges

__all__ = ["integer_ranges"]
