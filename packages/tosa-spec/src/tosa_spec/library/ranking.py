"""Top-k, which is also a sort, and non-maximum suppression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array, DType
from ..tensors import TensorType
from .base import LibraryOp

_ORDERED = (DType.INT8, DType.INT16, DType.INT32, DType.FP32)


@dataclass(frozen=True)
class TopK(LibraryOp):
    """The positions of the first values of each sorted row. Equal values keep their order, and NaN is the largest."""

    descending: bool
    operands = "[rows, length] of integers or fp32, and gives int32 [rows, k]"

    def fits(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> bool:
        (((rows, length), dtype),), (((result_rows, count), positions),) = operands, results
        return dtype in _ORDERED and positions is DType.INT32 and rows == result_rows and 0 < count <= length

    def run(self, arrays: Sequence[Array], results: Sequence[TensorType]) -> list[Array]:
        (x,), count = arrays, results[0].shape[1]
        if not self.descending:
            return [np.argsort(x, kind="stable")[:, :count]]
        return [x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1][:, :count]]


@dataclass(frozen=True)
class NonMaxSuppression(LibraryOp):
    """The positions of the best boxes, padded with zeros, and last their number. Of equal scores the first wins.

    A box is dropped unless its score is above the first threshold, or if its IoU with a better one of its class that
    is kept is above the second. For integer boxes that one counts in steps of `1 / IOU_ONE`.
    """

    operands = (
        "boxes [n, 4] and scores [n], both int16 or both fp32; two thresholds [2] in int32 or fp32; and perhaps "
        "int32 classes [n]. It gives int32 [most + 1]"
    )
    IOU_ONE = 1 << 24

    def fits(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> bool:
        (((count, _), dtype), *_), (((length,), positions),) = operands, results
        wanted = [((count, 4), dtype), ((count,), dtype), ((2,), dtype if dtype.is_float else DType.INT32)]
        return (
            dtype in (DType.INT16, DType.FP32)
            and min(count, length - 1) > 0
            and list(operands) in (wanted, [*wanted, ((count,), DType.INT32)])
            and positions is DType.INT32
        )

    def run(self, arrays: Sequence[Array], results: Sequence[TensorType]) -> list[Array]:
        boxes, scores, (least, limit), *classes = arrays
        is_float, most = boxes.dtype.kind == "f", results[0].shape[0] - 1
        low, high = np.split(boxes if is_float else boxes.astype(np.int64), 2, 1)
        areas, is_left, kept = (high - low).prod(1), scores > least, list[int]()
        while is_left.any() and len(kept) < most:
            kept.append(best := int(np.flatnonzero(is_left)[scores[is_left].argmax()]))
            shared = (np.minimum(high, high[best]) - np.maximum(low, low[best])).clip(0).prod(1)
            union = areas[best] + areas - shared
            overlaps = shared / union > limit if is_float else (shared > 0) & (shared * self.IOU_ONE > limit * union)
            is_left &= ~(overlaps & (classes[0] == classes[0][best]) if classes else overlaps)
            is_left[best] = False
        return [np.array([*kept, *[0] * (most - len(kept)), len(kept)], np.int32)]
