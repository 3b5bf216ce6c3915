"""How the U85 reads its registers."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from ethosu_sim.arrays import Shape
from ethosu_sim.decoding.common import Decoder
from ethosu_sim.errors import DamagedPayloadError, UnsettledError
from ethosu_sim.memory import Span
from ethosu_sim.units.convolution import Product
from ethosu_sim.units.dma import Dma
from ethosu_sim.units.elementwise import UNARY, Elementwise
from ethosu_sim.units.feature_map import Chained, Operand, Stored
from ethosu_sim.units.kernel import Kernel, Unit
from ethosu_sim.units.output import ChannelScales, Output, Table
from ethosu_sim.units.pooling import Pooling
from ethosu_sim.units.resize import Resize, Sampling
from ethosu_sim.units.scaling import Scale
from ethosu_sim.weights.streams import RecordFormat

_AXES = "NHWC"
_RESIZE_SHIFT = 16


class U85Decoder(Decoder):
    """Reads one operation of a U85 from its registers."""

    def kernel(self) -> Kernel:
        issue = self.issue
        if issue.name == "ELEMENTWISE":
            return self._elementwise()
        if issue.name == "RESIZE":
            return self._resize()
        start: Operand | Literal["reset", "keep"] = "keep" if issue.choice("ACC_FORMAT.start") == "keep" else "reset"
        if issue.choice("ACC_FORMAT.start") == "IFM2":
            start = self.operand("IFM2", self.source("IFM2", self.output_shape()))
        output = self._output(self._scale()) if issue.choice("ACC_FORMAT.output") == "on" else None
        unit = self._pool() if issue.name == "POOL" else self._convolution()
        return Kernel(unit, output, int(issue.choice("ACC_FORMAT.bits")), start)

    def dma(self) -> Dma:
        issue, axes = self.issue, int(self.issue.choice("DMA_SRC_REGION.axes")[0])
        planes, rows = issue["DMA_SIZE1"] if axes > 2 else 1, issue["DMA_SIZE0"] if axes > 1 else 1
        gathers, scatters = issue["DMA_SRC_REGION.indexed"], issue["DMA_DST_REGION.indexed"]
        source, destination = (
            self.dma_end(
                end,
                (planes, issue["DMA_IDX_MAX"] + 1 if is_indexed else rows),
                (
                    self.stride(f"DMA_{end}_STRIDE1") if axes > 2 else 0,
                    self.stride(f"DMA_{end}_STRIDE0") if axes > 1 or is_indexed else 0,
                ),
            )
            for end, is_indexed in (("SRC", gathers), ("DST", scatters))
        )
        if gathers and scatters:
            raise DamagedPayloadError("it both gathers and scatters")
        if not (gathers or scatters):
            return Dma(source, destination)
        strides = 4 * rows + (self.stride("DMA_IDX_SKIP1") if axes > 2 else 0), 4
        indices = Span(issue["DMA_IDX_REGION"], issue["DMA_IDX"], (planes, rows), strides, np.dtype("<i4"))
        return Dma(source, destination, indices, bool(scatters))

    def source(self, name: str, shape: Shape) -> Stored | Chained:
        """In a chain, the region's register numbers a buffer instead."""
        storage = self.issue.choice(f"{name}_PRECISION.storage")
        if storage == "chained":
            return Chained(self.issue[f"{name}_REGION"], self.dtype(name), shape)
        if storage != "tiles":
            raise UnsettledError(f"its {name} has the storage {storage}")
        return self.stored(name, shape)

    def _convolution(self) -> Unit:
        issue = self.issue
        if issue.mode == "IFM2_weights":
            ifm, window = self.windowed(reads_all_channels=True)
            if (window.rows.size, window.columns.size) != (1, 1) or ifm.bits > 16:
                raise UnsettledError(
                    "its weights are a feature map, but its kernel is not 1x1 or its input has 32 bits"
                )
            shape = self.repeat.count, 1, self.output_shape()[3], issue["IFM_DEPTH_M1"] + 1
            return Product(ifm, self.operand("IFM2", self.source("IFM2", shape)), window)
        # In each cycle, the array multiplies 8 input channels for a micro-block of pixels and a group of outputs.
        pixels = math.prod(map(int, issue.choice("ACC_FORMAT.micro_block").split("x")))
        group, is_fast = self.npu.macs // 8 // pixels, issue.choice("WEIGHT_FORMAT.format") == "fast"
        if group < 4 * self.npu.weight_decoders:
            raise DamagedPayloadError(f"an {self.npu} has no such micro-block")
        streams = 1 if is_fast else self.npu.weight_decoders
        return self.convolution(group, streams, is_fast, bool(issue["WEIGHT_FORMAT.sparse"]))

    def _pool(self) -> Pooling | None:
        """The pool NONE adds nothing to the accumulators. Loading them from IFM2 is how 32-bit values are copied."""
        if (function := self.issue.mode) == "NONE":
            return None
        ifm, window = self.pooled(function)
        if ifm.bits > 32:
            raise UnsettledError("it pools 64-bit values")
        if function.startswith("ARGMAX"):
            other, scale = window.rows if function == "ARGMAX_X" else window.columns, self._global_scale("OFM")
            if other.size > 1 or window.is_padded or (scale.multiplier, scale.shift, scale.rounding) != (1, 16, "down"):
                raise UnsettledError("it is an ARGMAX with padding, over two axes, or whose scale keeps the value")
        return Pooling(ifm, window, function)

    def _elementwise(self) -> Kernel:
        function, names = self.issue.mode, ("IFM", "IFM2")
        operands = [self._elementwise_operand(name) for name in names[: 1 if function in UNARY else 2]]
        bits = operands[0].bits
        if self.issue.choice("IFM_UPSCALE") != "none" or bits > 32 or any(x.bits != bits for x in operands):
            raise UnsettledError("its operands are upscaled, of 64 bits, or of different widths")
        scales = [self._global_scale(name) for name in names[: 2 if function == "LRELU" else len(operands)]]
        scale = self._global_scale("OFM")
        is_unscaled = function in ("MUL", "DIV") or (bits == 32 and function != "LRELU")
        if is_unscaled and not all(each.changes_nothing(1 << 31) for each in scales):
            raise UnsettledError(f"it scales the {bits}-bit operands of {function}")
        if function in ("SHL", "SHR", "LSR", "DIV") and not scale.changes_nothing(1 << 31):
            raise UnsettledError(f"it scales the result of {function}")
        if function == "CLZ" and bits != 32:
            raise UnsettledError(f"it applies CLZ to {bits}-bit values")
        # With 32-bit operands, the multiplier's circuit is in use for the product itself.
        scale = replace(scale, multiplier=1) if function == "MUL" and bits == 32 else scale
        return Kernel(Elementwise(function, operands, scales, self.output_shape(), scale.rounding), self._output(scale))

    def _elementwise_operand(self, name: str) -> Operand:
        if self.issue[f"{name}_BROADCAST.scalar"]:
            return self.scalar(name, self.issue.signed("OP_SCALAR", 32))
        return self.operand(name, self.source(name, self.broadcast_shape(name)))

    def _resize(self) -> Kernel:
        """The kernel's registers hold the input's size. The interpolated value has 16 more bits than it needs."""
        issue, (repeats, height, width, depth), scale = self.issue, self.output_shape(), self._global_scale("OFM")
        if issue.mode == "REPLICATE" or scale.multiplier != 1 or int(scale.shift) < _RESIZE_SHIFT:
            raise UnsettledError("it resizes by replicating, or with another scale than a shift")
        shape = repeats, issue["KERNEL_HEIGHT_M1"] + 1, issue["KERNEL_WIDTH_M1"] + 1, depth
        ifm = self.operand("IFM", self.source("IFM", shape))
        unit = Resize(ifm, self._sampling("Y", height), self._sampling("X", width), issue.mode == "BILINEAR")
        return Kernel(unit, self._output(replace(scale, multiplier=1 << _RESIZE_SHIFT)))

    def _sampling(self, axis: str, outputs: int) -> Sampling:
        issue, unit = self.issue, self.issue[f"RESIZE_{axis}_SCALE_N_M1"] + 1
        step = issue[f"RESIZE_{axis}_STEP.whole"] * unit + issue[f"RESIZE_{axis}_STEP.rest"]
        return Sampling(outputs, unit, step, issue.signed(f"RESIZE_{axis}_OFFSET", 12))

    def _global_scale(self, name: str) -> Scale:
        issue, register = self.issue, f"{name}_SCALE"
        rounding, early = issue.choice(f"{register}.rounding"), issue[f"{register}.early"]
        return Scale(issue[f"{register}.multiplier"], issue[f"{register}.shift"], rounding, early)

    def _scale(self) -> Scale | ChannelScales:
        scale = self._global_scale("OFM")
        if self.issue.choice("OFM_PRECISION.scale") == "global":
            return scale
        bias_bytes, multiplier_bits = (4, 31) if self.issue.choice("ACC_FORMAT.bits") == "32" else (6, 15)
        form = RecordFormat(self.output_shape()[3], bias_bytes, multiplier_bits)
        return ChannelScales(form, self.streams("SCALE", 1), scale.rounding, scale.early)

    def _output(self, scale: Scale | ChannelScales) -> Output:
        """The size registers give the shape before a transposition; tiles and strides describe the one after."""
        issue, before = self.issue, self.output_shape()
        rows, columns, channels = map(_AXES.index, issue.choice("OFM_PRECISION.order"))
        target = self.source("OFM", (before[0], before[rows], before[columns], before[channels]))
        reverse, table = issue.choice("OFM_PRECISION.reverse"), self._table()
        if reverse != "none" and (rows, columns) != (1, 2):
            raise UnsettledError("it both reverses and transposes")
        if table is not None and table.result.itemsize != target.dtype.itemsize:
            raise UnsettledError(f"its table gives {table.result}, but its output is {target.dtype}")
        clamped = target.dtype if table is None else table.index
        return Output(
            target,
            scale,
            self.number("OFM_ZERO_POINT", clamped),
            self.clamp(clamped) if issue.choice("ACTIVATION.clip") == "on" else None,
            table,
            (0, rows, columns, channels),
            None if reverse == "none" else _AXES.index(reverse),
        )

    def _table(self) -> Table | None:
        if (function := self.issue.choice("ACTIVATION.function")) == "none":
            return None
        if function in ("tanh", "sigmoid"):
            raise UnsettledError(f"it uses the built-in interpolation for {function}")
        index, result = (np.dtype(f"{'u' * (name[0] == 'u')}int{name[1:]}") for name in function.split("_"))
        return Table(self.issue["ACTIVATION.slot"] * Table.size_for(index, result), index, result)
