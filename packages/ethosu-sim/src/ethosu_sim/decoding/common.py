"""The registers that all three NPUs read alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ethosu_sim.arrays import DType, Shape, limits_of
from ethosu_sim.errors import DamagedPayloadError, ProgramError, UnsettledError
from ethosu_sim.memory import INTERNAL, Span
from ethosu_sim.stream.registers import Issue
from ethosu_sim.units.convolution import Convolution
from ethosu_sim.units.feature_map import BRICK, Chained, Operand, Scalar, Stored, Tile
from ethosu_sim.units.window import Side, Window
from ethosu_sim.weights.order import Order, Traversal
from ethosu_sim.weights.streams import WeightFormat

_LARGEST_DIVIDED_KERNEL = 8


@dataclass(frozen=True)
class Repeat:
    """An operation that the stream issues `count` times, with each feature map's base moved on by its step."""

    count: int
    steps: Mapping[str, int]


class Decoder:
    """Reads one operation from its registers. Methods that take a `name` mean the feature map IFM, IFM2 or OFM."""

    def __init__(self, issue: Issue, repeat: Repeat) -> None:
        self.issue, self.npu, self.repeat = issue, issue.npu, repeat

    def output_shape(self) -> Shape:
        issue = self.issue
        return self.repeat.count, issue["OFM_HEIGHT_M1"] + 1, issue["OFM_WIDTH_M1"] + 1, issue["OFM_DEPTH_M1"] + 1

    def broadcast_shape(self, name: str) -> Shape:
        (repeats, height, width, depth), axes = self.output_shape(), self.issue[f"{name}_BROADCAST.axes"]
        return repeats, 1 if axes & 1 else height, 1 if axes & 2 else width, 1 if axes & 4 else depth

    def dtype(self, name: str) -> DType:
        is_signed, size = self.issue[f"{name}_PRECISION.sign"], 1 << self.issue[f"{name}_PRECISION.bits"]
        if size > 2 and not is_signed:
            raise UnsettledError(f"its {name} has unsigned {8 * size}-bit elements")
        return np.dtype(f"<{'i' if is_signed else 'u'}{size}")

    def number(self, register: str, dtype: DType) -> int:
        """A 16-bit register takes its sign from the values that it applies to."""
        return self.issue.signed(register, 16) if dtype.kind == "i" else self.issue[register]

    def stride(self, register: str) -> int:
        return self.issue.signed(register, 32 if self.npu.family == "u55" else 40)

    def clamp(self, dtype: DType) -> tuple[int, int]:
        low, high = self.number("ACTIVATION_MIN", dtype), self.number("ACTIVATION_MAX", dtype)
        if not limits_of(dtype)[0] <= low <= high <= limits_of(dtype)[1]:
            raise UnsettledError(f"it clamps {dtype} values to the range from {low} to {high}")
        return low, high

    def stored(self, name: str, shape: Shape) -> Stored:
        issue, (_, height, width, _), tiles = self.issue, shape, []
        left = min(issue[f"{name}_WIDTH0_M1"] + 1, width)
        for half, columns in enumerate((range(left), range(left, width))):
            top = min(issue[f"{name}_HEIGHT{half}_M1"] + 1, height) if columns else 0
            for tile, rows in (half, range(top)), (half + 2, range(top, height)):
                if rows and columns:
                    tiles.append(Tile(rows, columns, issue[f"{name}_BASE{tile}"]))
        if len(tiles) > 1 and self.repeat.steps.get(name):
            raise UnsettledError("only the first tile of a repeated operation moves")
        down, across, deeper = (self.stride(f"{name}_STRIDE_{axis}") for axis in "YXC")
        is_bricked = issue.choice(f"{name}_PRECISION.layout") == "NHCWB16"
        if is_bricked and any(tile.base % BRICK for tile in tiles):
            raise ProgramError(f"its {name} is in bricks, but does not start at a multiple of {BRICK} bytes")
        strides = self.repeat.steps.get(name, 0), down, across, deeper
        return Stored(issue[f"{name}_REGION"], self.dtype(name), shape, tiles, strides, is_bricked)

    def source(self, name: str, shape: Shape) -> Stored | Chained:
        return self.stored(name, shape)

    def operand(self, name: str, source: Stored | Chained | Scalar) -> Operand:
        zero_point = self.number(f"{name}_ZERO_POINT", source.dtype)
        low, high = limits_of(source.dtype)
        if (zero_point and source.dtype.itemsize > 2) or not low <= zero_point <= high:
            raise UnsettledError(f"its {name} of {source.dtype} has the zero point {zero_point}")
        return Operand(source, zero_point)

    def scalar(self, name: str, value: int) -> Operand:
        low, high = limits_of(dtype := self.dtype(name))
        if not low <= value <= high:
            raise UnsettledError(f"its {name} of {dtype} is the scalar {value}")
        return self.operand(name, Scalar(value, dtype))

    def windowed(self, reads_all_channels: bool) -> tuple[Operand, Window]:
        issue, (repeats, height, width, depth) = self.issue, self.output_shape()
        rows, columns = (
            Side(
                outputs,
                size=issue[f"KERNEL_{extent}_M1"] + 1,
                stride=issue[f"KERNEL_STRIDE.{axis}_low"] + 2 * issue[f"KERNEL_STRIDE.{axis}_high"] + 1,
                dilation=issue[f"KERNEL_STRIDE.dilate_{axis}"] + 1,
                before=issue[f"IFM_PAD_{before}"],
                after=issue[f"IFM_PAD_{after}"],
            )
            for outputs, extent, axis, before, after in (
                (height, "HEIGHT", "y", "TOP", "BOTTOM"),
                (width, "WIDTH", "x", "LEFT", "RIGHT"),
            )
        )
        if min(rows.inside, columns.inside) < 1:
            raise UnsettledError("its padding leaves no input")
        window = Window(rows, columns, issue.choice("IFM_UPSCALE"))
        shape = repeats, *window.input_size, issue["IFM_DEPTH_M1"] + 1 if reads_all_channels else depth
        return self.operand("IFM", self.source("IFM", shape)), window

    def pooled(self, function: str) -> tuple[Operand, Window]:
        ifm, window = self.windowed(reads_all_channels=function == "REDUCE_SUM")
        sides = window.rows, window.columns
        if function == "REDUCE_SUM" and self.output_shape()[3] != 1:
            raise UnsettledError("it sums over channels, but its output has several")
        if any(side.dilation > 1 for side in sides):
            raise UnsettledError("it is a dilated pool")
        if function != "SUM" and any(max(side.before, side.after) >= side.size for side in sides):
            raise UnsettledError("one of its windows holds only padding")
        if function == "AVERAGE" and any(side.size > _LARGEST_DIVIDED_KERNEL for side in sides):
            raise UnsettledError(f"it divides the sum of a window larger than {_LARGEST_DIVIDED_KERNEL} pixels a side")
        return ifm, window

    def convolution(self, group: int, streams: int, fast: bool = False, sparse: bool = False) -> Convolution:
        issue, is_depthwise = self.issue, self.issue.name == "DEPTHWISE"
        ifm, window = self.windowed(reads_all_channels=not is_depthwise)
        if ifm.bits > 16:
            raise UnsettledError("it convolves 32-bit values")
        rows, columns, largest = window.rows, window.columns, 4 if issue["KERNEL_STRIDE.split"] else 8
        by_kernel: Traversal = "part_kernel" if issue["KERNEL_STRIDE.order"] else "depth_first"
        order = Order(
            self.npu,
            "depthwise" if is_depthwise else by_kernel,
            inputs=1 if is_depthwise else issue["IFM_DEPTH_M1"] + 1,
            kernel=(rows.taps, columns.taps),
            sub_kernel=(largest // rows.dilation, largest // columns.dilation),
            stride=(rows.stride, columns.stride),
            input_bits=ifm.bits,
            block=issue["OFM_BLK_DEPTH_M1"] + 1,
            group=group,
            sparse=sparse,
        )
        if is_depthwise and (fast or sparse):
            raise DamagedPayloadError("depthwise weights are never fast or sparse")
        form = WeightFormat(order, self.output_shape()[3], fast)
        return Convolution(ifm, window, form, self.streams("WEIGHT", streams))

    def streams(self, kind: str, count: int) -> list[Span]:
        """Where the WEIGHT or SCALE streams lie."""
        issue, region = self.issue, self.issue[f"{kind}_REGION"]
        return [Span.run(region, issue[f"{kind}{i}_BASE"], issue[f"{kind}{i}_LENGTH"]) for i in range(count)]

    def dma_end(self, end: str, shape: tuple[int, int], strides: tuple[int, int]) -> Span:
        """The planes and rows of the SRC or DST."""
        issue = self.issue
        region = INTERNAL if issue[f"DMA_{end}_REGION.place"] else issue[f"DMA_{end}_REGION.region"]
        if 0 in (*shape, issue["DMA_LEN"]):
            raise UnsettledError("it copies nothing")
        return Span(region, issue[f"DMA_{end}"], (*shape, issue["DMA_LEN"]), (*strides, 1))
