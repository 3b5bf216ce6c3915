"""What the NPU reads or writes fills whole lines of the CPU's cache, so that no other data shares one."""

CACHE_LINE = 32


def whole_lines(size: int) -> int:
    return size + -size % CACHE_LINE
