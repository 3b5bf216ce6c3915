"""Whether a kernel's blocks fit the RAM of a U55 or U65.

The RAM has banks of 1 KiB. From the bottom, they hold the output, the inputs, the accumulators and the tables. Inputs
and accumulators have room for two blocks each, so that one can be filled while the other is used.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ethosu_sim.errors import OutOfRegionError, UnsettledError
from ethosu_sim.jobs import input_block_depth
from ethosu_sim.npu import TABLE_RAM, Npu
from ethosu_sim.units.convolution import Convolution
from ethosu_sim.units.feature_map import Stored
from ethosu_sim.units.kernel import Kernel
from ethosu_sim.units.pooling import Pooling
from ethosu_sim.units.window import Side

_BANK = 1024
_OUTPUT_BANKS = 2
_LARGEST_BLOCK = 32, 64, 128
_LARGEST_SUB_KERNEL = 8


@dataclass(frozen=True)
class _Core:
    """The sizes of one core. A buffer's banks are a multiple of the granule for the bits of its elements."""

    micro_block: tuple[int, int, int]
    input_granules: dict[int, int]
    accumulator_granules: dict[int, int]


_CORES = {
    32: _Core((1, 1, 4), {8: 2, 16: 2, 32: 4}, {32: 4, 40: 4}),
    64: _Core((1, 1, 8), {8: 2, 16: 2, 32: 4}, {32: 4, 40: 8}),
    128: _Core((1, 2, 8), {8: 4, 16: 4, 32: 8}, {32: 8, 40: 12}),
    256: _Core((2, 2, 8), {8: 8, 16: 8, 32: 16}, {32: 16, 40: 20}),
}


def require_room(kernel: Kernel, npu: Npu) -> None:
    """Raises if the kernel's buffers overlap, or are too small for its blocks."""
    if kernel.blocks is None or (buffers := kernel.blocks.buffers) is None:
        return
    core, shape = _CORES[min(npu.macs, 256)], kernel.blocks.shape
    if any(
        size % unit or size > most for size, unit, most in zip(shape, core.micro_block, _LARGEST_BLOCK, strict=True)
    ):
        raise UnsettledError(
            f"its blocks of {shape} are not made of micro-blocks of {core.micro_block}, or exceed {_LARGEST_BLOCK}"
        )
    inputs, accumulators = _input_banks(kernel, shape, core), _accumulator_banks(kernel, shape, core)
    end = (npu.table_address + (0 if npu.keeps_tables or kernel.table else TABLE_RAM)) // _BANK
    second = buffers.second_input_start
    needs = [("IFM", _OUTPUT_BANKS, buffers.inputs_end if second is None else second, inputs)]
    if second is not None:
        needs.append(("IFM2", second, buffers.inputs_end, inputs))
    needs.append(("accumulators", buffers.accumulators_start, end, accumulators))
    for name, start, stop, banks in needs:
        if stop - start < banks:
            raise OutOfRegionError(
                f"its blocks of {shape} take {banks} KiB of the NPU's RAM for the {name}, "
                f"which must lie between banks {start} and {stop}"
            )
    if buffers.inputs_end > buffers.accumulators_start:
        raise OutOfRegionError(
            f"its inputs end at bank {buffers.inputs_end} of the NPU's RAM, "
            f"but its accumulators start at bank {buffers.accumulators_start}"
        )


def _input_banks(kernel: Kernel, shape: tuple[int, int, int], core: _Core) -> int:
    unit, ifm, (height, width, depth) = kernel.unit, kernel.operands[0], shape
    if isinstance(unit, Convolution | Pooling):
        height = _round_up(_input_extent(height, unit.window.rows, unit.window.upscale), core.micro_block[0])
        width = _round_up(_input_extent(width, unit.window.columns, unit.window.upscale), core.micro_block[1])
        if (step := input_block_depth(kernel)) and isinstance(ifm.source, Stored):
            depth = _round_up(min(ifm.source.shape[3], step), 4 if ifm.bits == 16 else 8)
    return _banks(height * width * _round_up(depth * ifm.bits // 8, 8), core.input_granules[ifm.bits])


def _input_extent(outputs: int, side: Side, upscale: str) -> int:
    reach = (outputs - 1) * side.stride + min(side.size, _LARGEST_SUB_KERNEL)
    return reach if upscale == "none" else math.ceil((reach + (upscale == "nearest")) / 2)


def _accumulator_banks(kernel: Kernel, shape: tuple[int, int, int], core: _Core) -> int:
    unit, bits, (height, width, depth) = kernel.unit, kernel.accumulator_bits, shape
    if bits is None or not isinstance(unit, Convolution | Pooling):
        return 0
    if unit.window.rows.reach == 1 and core.micro_block[0] == 2:  # a single row is not padded to the micro-block
        height = 1
    return _banks(height * width * _round_up(depth, 8) * bits // 8, core.accumulator_granules[bits])


def _banks(block_bytes: int, granule: int) -> int:
    return _round_up(2 * math.ceil(block_bytes / _BANK), granule)


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple
