"""`weight_bits="auto"` under a limit on flash: the finest steps for the weights that fit."""

import bisect

from tosac.search.builds import Build, Builder
from tosac.search.candidates import Candidate
from tosac.search.limits import Limits

_LEVELS = 512
_MOST_PROBES = 6
_NEAR = 0.985  # of the limit
_RECORD_BYTES = 10  # an output channel's scale and bias
_CODING_LOSS = 1.06  # the compressed stream against the entropy


def with_plausible_weights(builder: Builder, start: Candidate, limits: Limits) -> Candidate:
    """Spares compiling the 8-bit weights where not even an ideal coder could fit them."""
    if not (limits.adapts_weights and limits.flash):
        return start
    builder.adopt(start.numbers)
    # Methods must first be brought to share their weights, which decides how coarse those need be.
    if builder.project.common_layers.pooled or builder.project.least_flash() <= limits.flash:
        return start
    return start.at_level(_level_for(builder, start, limits.flash))


def coarser_weights(best: Build, limits: Limits) -> Build:
    """Coarsens the weights until the build fits the flash. Wider values, tiles and repairs add to its probe's size."""
    builder, aim = best.builder, limits.flash or 0
    was_probed = bool(best.candidate.methods[0].numbers.weight_level)
    while limits.adapts_weights and (excess := limits.flash_excess(best)):
        level = best.candidate.methods[0].numbers.weight_level
        if level >= max(method.weight_steps().top for method in builder.project.methods):
            break
        aim = min(aim - excess, int(aim * _NEAR)) if was_probed else aim
        best, was_probed = builder.build(best.candidate.at_level(_level_for(builder, best.candidate, aim))), True
    return best


def _level_for(builder: Builder, start: Candidate, limit: int) -> float:
    """The finest level that fits. Compiled probes show what estimates omit: commands, tables and what methods share."""
    steps = [method.weight_steps() for method in builder.project.methods]
    top = max(each.top for each in steps)
    levels = [top * i / _LEVELS for i in range(_LEVELS)] + [top]

    def estimate(level: float) -> float:
        return sum(each.entropy_bytes(level) * _CODING_LOSS + each.channels * _RECORD_BYTES for each in steps)

    too_fine, fits, share, left_out = -1, _LEVELS, 1.0, 0.0
    for _ in range(_MOST_PROBES):
        room = (limit * (1 + _NEAR) / 2 - left_out) / share
        probe = bisect.bisect(levels, False, too_fine + 1, fits - 1, key=lambda level: estimate(level) <= room)
        size = builder.build(start.as_probe().at_level(levels[probe])).flash
        too_fine, fits = (too_fine, probe) if size <= limit else (probe, fits)
        if limit * _NEAR <= size <= limit or fits - too_fine <= 1:
            break
        # Commands add a constant to the size, and weights that are shared take a share off it.
        share, left_out = min(size / estimate(levels[probe]), 1.0), max(size - estimate(levels[probe]), 0.0)
    return levels[fits]
