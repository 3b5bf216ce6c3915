"""Non-maximum suppression with a fixed number of results, as one operator and as the steps of a loop."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.fx import Node

from arm_passes.ir.call import Call, Range
from arm_passes.ir.encoding import Role
from arm_passes.ir.nodes import shape_of
from arm_passes.ir.symbols import largest

_LIBRARY = torch.library.Library("tosac", "FRAGMENT")
_LIBRARY.define(
    "nms(Tensor boxes, Tensor scores, Tensor? classes, float iou_threshold, float score_threshold, int max_results)"
    " -> (Tensor, Tensor)"
)
NMS = torch.ops.tosac.nms.default


class Suppression(Call, ops=[NMS]):
    """It gives the positions of the boxes that are kept, and their number."""

    boxes: Node
    scores: Node
    classes: Node | None
    iou_threshold: float
    score_threshold: float
    most: int
    role, is_core = Role.AMPLIFIES, False

    def result_range(self, position: int, ranges: Sequence[Range]) -> Range:
        return 0, self.most if position else largest(shape_of(self.scores)[0]) - 1


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_results: int,
    *,
    score_threshold: float = -math.inf,
    classes: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The positions of the best boxes, best first and padded with zeros to `max_results`, and how many there are.

    `boxes` has rows of (x1, y1, x2, y2). A box is dropped if its score is not above `score_threshold`, or if its IoU
    with a better one that is kept is above `iou_threshold`. With `classes`, only boxes of one class compete.
    """
    if boxes.dim() != 2 or boxes.shape[1] != 4 or scores.shape != boxes.shape[:1]:
        raise ValueError(f"nms needs boxes [N, 4] and scores [N], not {list(boxes.shape)} and {list(scores.shape)}")
    if classes is not None and classes.shape != scores.shape:
        raise ValueError(f"nms needs one class for each of the {len(scores)} boxes, not {list(classes.shape)}")
    if not isinstance(max_results, int) or max_results < 1:
        raise ValueError(f"max_results must be a positive int, not {max_results!r}")
    if not 0 <= iou_threshold <= 1 or math.isnan(score_threshold):
        raise ValueError(f"nms needs an IoU in 0..1 and a score as thresholds, not {iou_threshold}, {score_threshold}")
    if boxes.shape[0] == 0:
        return boxes.new_zeros(max_results, dtype=torch.int64), boxes.new_zeros((), dtype=torch.int64)
    kept, count = NMS(
        boxes.detach().float(), scores.detach().float(), classes, iou_threshold, score_threshold, max_results
    )
    return kept, count


def iou_limit(threshold: float) -> float:
    """torchvision compares with a float64, which the float32 just below it matches."""
    limit = np.float32(threshold)
    return float(np.nextafter(limit, np.float32(0)) if float(limit) > threshold else limit)


def start(
    boxes: Tensor, scores: Tensor, classes: Tensor | None, iou_threshold: float, score_threshold: float, most: int
) -> list[Tensor]:
    """The operands of `goes_on` and `keep_best`. A box that is out of the running has a score of minus infinity."""
    corners = boxes.permute(1, 0)
    low, high = corners[:2], corners[2:]
    sides = high - low
    return [
        scores.new_zeros(1, dtype=torch.int64),
        scores.new_zeros(most, dtype=torch.int64),
        torch.where(scores > score_threshold, scores, -math.inf),
        *(low, high, sides[0] * sides[1], scores.new_full((), iou_limit(iou_threshold))),
        *([] if classes is None else [classes]),
    ]


def goes_on(count: Tensor, kept: Tensor, scores: Tensor, *_: Tensor) -> list[Tensor]:
    return [torch.logical_and(count.reshape(()) < kept.shape[0], scores.amax(0) > -math.inf)]


def keep_best(
    count: Tensor, kept: Tensor, scores: Tensor, low: Tensor, high: Tensor, areas: Tensor, limit: Tensor, *by: Tensor
) -> list[Tensor]:
    """Keeps the best box that is left, and drops those that overlap it. Time and memory are linear in the boxes."""
    best = scores.argmax(0, keepdim=True)
    sides = (torch.minimum(high, high.index_select(1, best)) - torch.maximum(low, low.index_select(1, best))).relu()
    shared = sides[0] * sides[1]
    overlaps = shared / (areas.index_select(0, best) + areas - shared) > limit
    for classes in by:
        overlaps = torch.logical_and(overlaps, classes == classes.index_select(0, best))
    left = torch.where(overlaps, -math.inf, scores).scatter(0, best, -math.inf)  # an empty box overlaps not even itself
    return [count + 1, kept.scatter(0, count, best), left]


def _run(
    boxes: Tensor, scores: Tensor, classes: Tensor | None, iou_threshold: float, score_threshold: float, most: int
) -> tuple[Tensor, Tensor]:
    values = start(boxes, scores, classes, iou_threshold, score_threshold, most)
    while goes_on(*values)[0]:
        values[:3] = keep_best(*values)
    return values[1], values[0].reshape(())


def _types(
    boxes: Tensor, scores: Tensor, classes: Tensor | None, iou_threshold: float, score_threshold: float, most: int
) -> tuple[Tensor, Tensor]:
    return scores.new_empty(most, dtype=torch.int64), scores.new_empty((), dtype=torch.int64)


_LIBRARY.impl("nms", _run, "CompositeExplicitAutograd")
torch.library.register_fake(NMS, _types, lib=_LIBRARY)
