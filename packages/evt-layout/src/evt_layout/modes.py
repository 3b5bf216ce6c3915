"""The arithmetic under every view: functions from an index to an offset, written as modes.

A mode is an (extent, stride) pair. An index is read as a mixed-radix number with the extents as radices, the
last mode fastest, and its offset is the sum of each digit times its stride. No extent here is zero.
"""

from collections.abc import Iterable

from evt_layout.shapes import Shape

Mode = tuple[int, int]
Modes = tuple[Mode, ...]


def coalesce(modes: Iterable[Mode]) -> Modes:
    """The same function in the fewest modes. That form is unique, so it can be compared and hashed."""
    merged: list[Mode] = []
    for extent, stride in modes:
        if extent == 1:
            continue
        if merged and merged[-1][1] == extent * stride:
            extent *= merged.pop()[0]
        merged.append((extent, stride))
    return tuple(merged)


def compose(first: Modes, second: Modes) -> Modes | None:
    """The function i -> second(first(i)), or None if the digits of `first` do not line up with those of `second`."""
    digits = second[::-1] or ((1, 0),)
    highest = [0] * len(digits)
    result: list[Mode] = []
    for extent, stride in reversed(first):
        if stride == 0:
            result.append((extent, 0))
            continue
        for place, (radix, step) in enumerate(digits):
            if stride % radix == 0:
                stride //= radix
                continue
            taken = extent if (extent - 1) * stride < radix else radix // stride
            if taken < extent and (taken * stride != radix or extent % taken):
                return None
            result.append((taken, stride * step))
            highest[place] += (taken - 1) * stride
            extent, stride = extent // taken, 1
            if extent == 1:
                break
        else:
            return None
    # Modes that share a digit add up in it, and a carry into the next digit is not linear.
    if any(reached >= radix for reached, (radix, _) in zip(highest, digits, strict=True)):
        return None
    return coalesce(reversed(result))


def split(modes: Modes, shape: Shape) -> tuple[Modes, ...] | None:
    """The modes of each axis of `shape`, or None if an axis ends inside a mode that it does not divide."""
    pending = list(reversed(modes))
    axes: list[Modes] = []
    for wanted in shape:
        axis: list[Mode] = []
        while wanted > 1:
            extent, stride = pending.pop()
            if wanted % extent == 0:
                axis.append((extent, stride))
                wanted //= extent
            elif extent % wanted == 0:
                rest = extent // wanted
                axis.append((wanted, stride * rest))
                pending.append((rest, stride))
                wanted = 1
            else:
                return None
        axes.append(tuple(axis))
    return tuple(axes)
