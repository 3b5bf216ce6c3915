"""How the U55 and U65 read their registers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ethosu_sim.decoding.common import Decoder
from ethosu_sim.errors import UnsettledError
from ethosu_sim.units.blocks import Blocks, Buffers
from ethosu_sim.units.dma import Dma
from ethosu_sim.units.elementwise import UNARY, Elementwise
from ethosu_sim.units.feature_map import Operand
from ethosu_sim.units.kernel import Kernel
from ethosu_sim.units.output import ChannelScales, Output, Table
from ethosu_sim.units.pooling import Pooling
from ethosu_sim.units.scaling import Scale
from ethosu_sim.weights.streams import RecordFormat

_TABLE_SLOT = 256
_UNSCALED = Scale()


class U55Decoder(Decoder):
    """Reads one operation of a U55 or a U65 from its registers."""

    def kernel(self) -> Kernel:
        if self.issue.name == "ELEMENTWISE":
            return self._elementwise()
        if (accumulators := self.issue.choice("ACC_FORMAT")) == "float":
            raise UnsettledError("it accumulates in 16-bit floating point")
        if self.issue.name == "POOL":
            return self._pool(int(accumulators))
        convolution = self.convolution(group=4 if self.npu.macs == 32 else 8, streams=self._busy_cores())
        if self._cores() > self._busy_cores():
            order = replace(convolution.form.order, block=(convolution.form.order.block + 1) // 2)
            convolution = replace(convolution, form=replace(convolution.form, order=order))
        return Kernel(convolution, self._output(self._scale()), int(accumulators), blocks=self._blocks())

    def dma(self) -> Dma:
        issue, length = self.issue, self.issue["DMA_LEN"]
        if issue.choice("DMA_SRC_REGION.axes") != "1D":
            raise UnsettledError("it reads at strides")
        axes = int(issue.choice("DMA_DST_REGION.axes")[0])
        planes, rows = issue["DMA_SIZE1"] if axes > 2 else 1, issue["DMA_SIZE0"] if axes > 1 else 1
        skips = self.stride("DMA_SKIP1") if axes > 2 else 0, self.stride("DMA_SKIP0") if axes > 1 else 0
        return Dma(
            self.dma_end("SRC", (planes, rows), (rows * length, length)),
            self.dma_end("DST", (planes, rows), (rows * length + skips[0], length + skips[1])),
        )

    def _blocks(self, reads_ifm2: bool = False) -> Blocks:
        issue = self.issue
        shape = issue["OFM_BLK_HEIGHT_M1"] + 1, issue["OFM_BLK_WIDTH_M1"] + 1, issue["OFM_BLK_DEPTH_M1"] + 1
        buffers = Buffers(issue["IFM2_IB_START"] if reads_ifm2 else None, issue["IFM_IB_END"], issue["AB_START"])
        return Blocks(shape, issue["BLOCKDEP"], buffers)

    def _cores(self) -> int:
        return 2 if self.npu.weight_decoders == 2 and self.issue.choice("PARALLEL_MODE") == "two_cores" else 1

    def _busy_cores(self) -> int:
        return min(self._cores(), self.output_shape()[3])

    def _pool(self, accumulator_bits: int) -> Kernel:
        """An average pool only sums, and leaves the division to its scale, unless it has padding."""
        function = self.issue.mode
        is_padded = any(self.issue[f"IFM_PAD_{side}"] for side in ("TOP", "LEFT", "BOTTOM", "RIGHT"))
        function = "SUM" if function == "AVERAGE" and not is_padded else function
        pool = Pooling(*self.pooled(function), function)
        if pool.ifm.bits > (32 if function == "REDUCE_SUM" else 16):
            raise UnsettledError(f"it pools {pool.ifm.bits}-bit values")
        is_global = self.issue.choice("OFM_PRECISION.scale") == "global"
        if function == "AVERAGE" and is_global and not self._global_scale().changes_nothing(pool.ifm.peak):
            raise UnsettledError("it both divides and scales")
        output = self._output(_UNSCALED if function in ("MAX", "AVERAGE") else self._scale())
        return Kernel(pool, output, accumulator_bits, blocks=self._blocks())

    def _elementwise(self) -> Kernel:
        issue, function, shape = self.issue, self.issue.mode, self.output_shape()
        operands = [self.operand("IFM", self.stored("IFM", shape))]
        if function not in UNARY:
            operands.append(self._second_operand())
            operands = operands[::-1] if issue["IFM2_BROADCAST.swapped"] else operands
        bits = operands[0].bits
        if issue.choice("IFM_UPSCALE") != "none" or bits > 32 or any(operand.bits != bits for operand in operands):
            raise UnsettledError("its operands are upscaled, of 64 bits, or of different widths")
        if function in ("CLZ", "SHL", "SHR") and bits != 32:
            raise UnsettledError(f"it applies {function} to {bits}-bit values")

        scales, scale = [_UNSCALED] * len(operands), _UNSCALED
        if function == "LRELU":
            scales.append(self._global_scale())
        elif function in ("MUL", "ADD", "SUB", "ABS"):
            scale = self._global_scale()
            scales = self._operand_scales(bits) if function in ("ADD", "SUB") else scales
            # With 32-bit operands, the multiplier's circuit is in use for the operation itself.
            scale = replace(scale, multiplier=1) if bits == 32 else scale
        unit = Elementwise(function, operands, scales, shape, issue.choice("OFM_PRECISION.rounding"))
        reads_ifm2 = function not in UNARY and not issue["IFM2_BROADCAST.scalar"]
        return Kernel(unit, self._output(scale), blocks=self._blocks(reads_ifm2))

    def _second_operand(self) -> Operand:
        if self.issue["IFM2_BROADCAST.scalar"]:
            return self.scalar("IFM2", self.number("IFM2_SCALAR", self.dtype("IFM2")))
        return self.operand("IFM2", self.stored("IFM2", self.broadcast_shape("IFM2")))

    def _operand_scales(self, bits: int) -> list[Scale]:
        """Either both get a 16-bit factor, or one gets a full scale and the other a fixed power of two."""
        issue, scaled = self.issue, self.issue.choice("IFM_PRECISION.scaled")
        if scaled == "both":
            factors = issue["OPA_SCALE.multiplier"] & 0xFFFF, issue["OPB_SCALE"]
            if bits == 32 and factors != (1, 1):
                raise UnsettledError("it scales 32-bit operands")
            return [Scale(factor) for factor in factors]
        if bits == 32:
            raise UnsettledError("it scales 32-bit operands")
        headroom = 20 if bits == 8 else 15
        rounding = issue.choice("IFM_PRECISION.rounding")
        free, fixed = (
            Scale(issue["OPA_SCALE.multiplier"], issue["OPA_SCALE.shift"], rounding, headroom),
            1 << headroom - 1,
        )
        return [free, Scale(fixed)] if scaled == "A" else [Scale(fixed), free]

    def _global_scale(self) -> Scale:
        issue = self.issue
        return Scale(issue["OFM_SCALE.multiplier"], issue["OFM_SCALE.shift"], issue.choice("OFM_PRECISION.rounding"))

    def _scale(self) -> Scale | ChannelScales:
        if self.issue.choice("OFM_PRECISION.scale") == "global":
            return self._global_scale()
        form = RecordFormat(self.output_shape()[3], bias_bytes=5, multiplier_bits=32)
        spans = self.streams("SCALE", self._busy_cores())
        return ChannelScales(form, spans, self.issue.choice("OFM_PRECISION.rounding"))

    def _output(self, scale: Scale | ChannelScales) -> Output:
        """A 32-bit output is clamped only if a range is forced, and has a zero point only before a table."""
        target, table = self.stored("OFM", self.output_shape()), None
        function, forced = self.issue.choice("ACTIVATION.function"), self.issue.choice("ACTIVATION.clip")
        clamped = target.dtype if forced == "output" else np.dtype(forced)
        if function.startswith("table"):
            if (clamped.itemsize, target.dtype.itemsize) not in ((1, 1), (1, 4), (2, 2)) or clamped == np.uint16:
                raise UnsettledError(f"it has a table from {clamped} to {target.dtype}")
            table = Table(self.npu.table_address + int(function[-1]) * _TABLE_SLOT, clamped, target.dtype)
        elif function != "none":
            raise UnsettledError(f"it uses the built-in {function}")
        zero_point = self.number("OFM_ZERO_POINT", target.dtype) if table or target.dtype.itemsize <= 2 else 0
        return Output(target, scale, zero_point, self.clamp(clamped) if clamped.itemsize <= 2 else None, table)
