"""Top-k, sort, non-maximum suppression and the FFT, for a device that has tosa-spec's library."""

import math

import numpy as np
import torch
from torch.fx import Node

from arm_passes.canonical.suppression import Suppression, iou_limit
from arm_passes.ir.encoding import Encoding
from arm_passes.ir.nodes import data_of, is_float, shape_of
from arm_passes.ir.rankings import Ranked
from arm_passes.ir.spectra import RealSpectra
from arm_passes.lowering.context import Lowering
from arm_passes.lowering.operands import Operand, Quantized, Refused, like, stored
from arm_passes.lowering.rule import lowers
from tosa_spec import DType, NonMaxSuppression, Op, RealFft, TensorType, TopK


def require_library(lowering: Lowering, what: str) -> None:
    if not lowering.device.has_library:
        raise Refused(f"TOSA has no {what}")


@lowers(*Ranked.targets)
def ranked(lowering: Lowering, node: Node) -> list[Operand]:
    require_library(lowering, "top-k or sort")
    emit, call = lowering.emit, Ranked.of(node)
    if not call.count:
        raise Refused("TOSA has no empty tensors")
    x = lowering.finest(call.x) if lowering.quantizing and is_float(call.x) else lowering.plain(call.x)
    *batch, length = (moved := emit.move_axis(stored(x), call.axis, -1)).shape
    rows = emit.reshape(moved, (-1, length))
    (positions,) = emit.library(TopK(call.descending), [rows], [TensorType((rows.shape[0], call.count), DType.INT32)])
    values = emit.op(Op.GATHER, emit.reshape(rows, (-1, length, 1)), positions)
    values, positions = (emit.move_axis(emit.reshape(v, (*batch, -1)), -1, call.axis) for v in (values, positions))
    return [like(x, values), positions]


@lowers(*Suppression.targets)
def suppression(lowering: Lowering, node: Node) -> list[Operand]:
    """The IoU of two boxes is the same in any scale, so their integers serve as they are."""
    require_library(lowering, "non-maximum suppression")
    emit, call = lowering.emit, Suppression.of(node)
    if lowering.quantizing:
        boxes, scores = (lowering.quantized(each, 16) for each in (call.boxes, call.scores))
        least = math.floor(np.clip(call.score_threshold / scores.encoding.scale, -(2**16), 2**16))
        limits = emit.const([least, int(call.iou_threshold * NonMaxSuppression.IOU_ONE)], DType.INT32)
        operands = [boxes.value, scores.value, limits]
    else:
        limits = emit.const(torch.tensor([call.score_threshold, iou_limit(call.iou_threshold)]).numpy(), DType.FP32)
        operands = [lowering.plain(call.boxes), lowering.plain(call.scores), limits]
    if call.classes is not None:
        if is_float(call.classes):
            raise Refused("its classes are not integers")
        operands.append(emit.widened(lowering.plain(call.classes)))
    (found,) = emit.library(NonMaxSuppression(), operands, [TensorType((call.most + 1,), DType.INT32)])
    return [emit.slice(found, 0, 0, call.most), emit.reshape(emit.slice(found, 0, call.most, call.most + 1), ())]


@lowers(*RealSpectra.targets)
def spectra(lowering: Lowering, node: Node) -> Operand:
    """A spectrum has faint bins beside loud ones, so it always has 16 bits."""
    require_library(lowering, "integer FFT")
    emit, call, shape = lowering.emit, RealSpectra.of(node), tuple(shape_of(node))
    window = data_of(call.window).double().numpy()
    if not lowering.quantizing:
        tables = (emit.const(each, DType.FP32) for each in (window, RealFft.twiddles(len(window), DType.FP32)))
        return emit.library(RealFft(call.hop), [lowering.plain(call.x), *tables], [TensorType(shape, DType.FP32)])[0]
    x, out = lowering.quantized(call.x, 16), lowering.encoding(node, 16)
    fft, steps, gain = RealFft.in_fixed_point(window, call.hop, wanted := x.encoding.scale / out.scale)
    tables = (emit.const(each, DType.INT32) for each in (steps, RealFft.twiddles(len(window), DType.INT32)))
    (value,) = emit.library(fft, [x.value, *tables], [TensorType(shape, DType.INT16)])
    return Quantized(value, out if gain == wanted else Encoding(16, x.encoding.scale / gain))
