"""How far a kernel of a U55 or U65 may overlap the one before it.

A job takes one block of input towards one block of output. A kernel that mixes channels needs several for each output
block, one for each block of input channels. Jobs pass through a pipeline in order, also from one kernel to the next.
With a BLOCKDEP of n, a kernel's first job may start while the last n of the kernel before are unfinished, its second
while the last n - 1 are, and so on.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from ethosu_sim.memory import Memory, Span, apart
from ethosu_sim.npu import Npu
from ethosu_sim.units.convolution import Convolution
from ethosu_sim.units.feature_map import Box, Stored
from ethosu_sim.units.kernel import Kernel
from ethosu_sim.units.pooling import Pooling


def hazard(kernel: Kernel, previous: Kernel, dependency: int, npu: Npu, memory: Memory) -> str | None:
    """What the kernel does too early if it has that BLOCKDEP, or None."""
    kernel = kernel.opening or kernel
    if not dependency or previous.output is None:
        return None
    if previous.table and not (kernel.table or npu.keeps_tables):
        return "it overwrites the tables"
    target = previous.output.target
    for source in (operand.source for operand in kernel.operands):
        if isinstance(source, Stored) and isinstance(target, Stored) and not apart(source.spans, target.spans):
            unfinished = list(islice(_last_writes(previous, target), dependency))
            for job, reads in enumerate(islice(_first_reads(kernel, source), dependency)):
                for writes in unfinished[: dependency - job]:
                    if span := memory.overlap(reads, writes):
                        return f"its job {job} reads {span}"
    return None


def _first_reads(kernel: Kernel, source: Stored) -> Iterator[list[Span]]:
    """What each job reads of one of the kernel's inputs, from the first job on."""
    unit, (_, height, width, depth) = kernel.unit, source.shape
    step = input_block_depth(kernel)
    for rows, columns, channels in _output_blocks(kernel, direction=1):
        if isinstance(unit, Convolution | Pooling):
            rows, columns = unit.window.inputs_of(rows, columns)
        else:
            rows, columns = _broadcast(rows, height), _broadcast(columns, width)
        for part in _cut(depth, step, 1) if step else [_broadcast(channels, depth)]:
            yield source.part(0, (rows, columns, part))


def _last_writes(kernel: Kernel, target: Stored) -> Iterator[list[Span]]:
    """What each block writes, from the last one back."""
    return (target.part(target.shape[0] - 1, box) for box in _output_blocks(kernel, direction=-1))


def input_block_depth(kernel: Kernel) -> int | None:
    """The input channels of one job, or None if they are those of its output block."""
    unit = kernel.unit
    if isinstance(unit, Convolution) and unit.form.order.traversal != "depthwise":
        return unit.form.order.input_block
    if isinstance(unit, Pooling) and unit.function == "REDUCE_SUM":
        return 16 if unit.ifm.bits == 16 else 32
    return None


def _output_blocks(kernel: Kernel, direction: int) -> Iterator[Box]:
    assert kernel.output is not None and kernel.blocks is not None
    (_, height, width, depth), (tall, wide, deep) = kernel.output.target.shape, kernel.blocks.shape
    for rows in _cut(height, tall, direction):
        for columns in _cut(width, wide, direction):
            yield from ((rows, columns, channels) for channels in _cut(depth, deep, direction))


def _cut(extent: int, step: int, direction: int) -> Iterator[range]:
    return (range(start, min(start + step, extent)) for start in range(0, extent, step)[::direction])


def _broadcast(positions: range, extent: int) -> range:
    return positions if extent > 1 else range(1)
