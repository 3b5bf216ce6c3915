"""Reads a product back from Vela's commands, which are a MUL and a REDUCE_SUM for each column of the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from ethosu_sim import Issue


@dataclass(frozen=True)
class FeatureMap:
    """Elements at regular strides in one of the NPU's regions."""

    region: int
    base: int
    row_stride: int = 0
    pixel_stride: int = 0
    brick_stride: int = 0
    layout: str = "NHWC"
    sign: str = "signed"
    bits: int = 8
    zero_point: int = 0

    @classmethod
    def of(cls, operation: Issue, name: str) -> "FeatureMap":
        """The IFM, IFM2 or OFM of an operation."""
        return cls(
            operation[f"{name}_REGION"],
            operation[f"{name}_BASE0"],
            operation[f"{name}_STRIDE_Y"],
            operation[f"{name}_STRIDE_X"],
            operation[f"{name}_STRIDE_C"],
            operation.choice(f"{name}_PRECISION.layout"),
            operation.choice(f"{name}_PRECISION.sign"),
            int(operation.choice(f"{name}_PRECISION.bits")),
            operation.signed(f"{name}_ZERO_POINT", 16),
        )

    def at(self, offset: int) -> "FeatureMap":
        return replace(self, base=self.base + offset)


class Matrices(NamedTuple):
    """One product of a batch. Each matrix has its rows as pixels, and `right` has one for each column of the result."""

    left: FeatureMap
    right: FeatureMap
    result: FeatureMap


@dataclass(frozen=True)
class Product:
    """A batch of products, as the operations at `positions` compute it."""

    positions: range
    rows: int
    depth: int
    columns: int
    batch: Sequence[Matrices]
    buffer: FeatureMap
    buffer_bytes: int
    multiply: Issue
    total: Issue
    """The last MUL, and the last REDUCE_SUM, which also scales and clamps."""
    waits: Sequence[Issue]
    """Those for DMAs, which stood among the operations."""

    @property
    def macs(self) -> int:
        return len(self.batch) * self.rows * self.depth * self.columns


def product_ending_at(operations: Sequence[Issue], start: int, last: int) -> Product | None:
    """The product that a MATMUL's commands compute, or None if they have another form than the one known."""
    first = next((place for place in range(start, last) if operations[place].name == "ELEMENTWISE"), last)
    waits = [each for each in operations[first : last + 1] if each.name == "DMA_WAIT"]
    kernels = [each for each in operations[first : last + 1] if each.name != "DMA_WAIT"]
    multiplies, totals = kernels[::2], kernels[1::2]
    if not totals or len(multiplies) != len(totals) or not _is_plain(multiply := multiplies[-1], total := totals[-1]):
        return None
    if any(_form(a) != _form(b) for run in (multiplies, totals) for a, b in pairwise(run)):
        return None

    images, rows, depth = (multiply[f"OFM_{side}_M1"] + 1 for side in ("HEIGHT", "WIDTH", "DEPTH"))
    left, right, products = (FeatureMap.of(multiply, name) for name in ("IFM", "IFM2", "OFM"))
    result = FeatureMap.of(total, "OFM")
    bases = [(a["IFM_BASE0"], a["IFM2_BASE0"], b["OFM_BASE0"]) for a, b in zip(multiplies, totals, strict=True)]
    runs = [list(run) for _, run in groupby(bases, key=lambda each: each[0])]
    columns, batch = len(runs[0]), list[Matrices]()
    for run in runs:
        a, b, c = run[0]
        if run != [(a, b + n * right.pixel_stride, c + n * result.bits // 8) for n in range(columns)]:
            return None
        firsts = replace(left, base=a), replace(right, base=b), replace(result, base=c)
        batch += [Matrices(*(each.at(image * each.row_stride) for each in firsts)) for image in range(images)]
    buffer = FeatureMap(products.region, products.base)
    size = (images - 1) * products.row_stride + (rows - 1) * products.pixel_stride + 4 * depth
    return Product(range(first, last + 1), rows, depth, columns, batch, buffer, size, multiply, total, waits)


def _form(operation: Issue) -> tuple[object, ...]:
    """All that may not change from column to column."""
    moving = {operation.fields[name][0] for name in ("IFM_BASE0", "IFM2_BASE0", "OFM_BASE0", "BLOCKDEP")}
    return operation.code, operation.value, [v for slot, v in enumerate(operation.registers) if slot not in moving]


def _is_plain(multiply: Issue, total: Issue) -> bool:
    """Whether the pair takes two stored matrices of signed bytes, each in one tile, and has no table."""
    if (multiply.name, multiply.mode, total.name, total.mode) != ("ELEMENTWISE", "MUL", "POOL", "REDUCE_SUM"):
        return False
    if multiply["IFM2_BROADCAST.scalar"] or multiply["IFM2_BROADCAST.swapped"]:
        return False
    left, right, buffer = (FeatureMap.of(multiply, name) for name in ("IFM", "IFM2", "OFM"))
    images, rows = multiply["OFM_HEIGHT_M1"], multiply["OFM_WIDTH_M1"]
    tiled = (multiply, "IFM", rows), (multiply, "IFM2", 0), (multiply, "OFM", rows), (total, "OFM", rows)
    return (
        all((each.sign, each.bits) == ("signed", 8) for each in (left, right))
        and all(each.layout == "NHWC" for each in (right, buffer, FeatureMap.of(total, "OFM")))
        and all(op[f"{name}_HEIGHT0_M1"] >= images and op[f"{name}_WIDTH0_M1"] >= width for op, name, width in tiled)
        and multiply["IFM2_BROADCAST.axes"] == (2 if rows else 0)
        and (multiply["OFM_SCALE.multiplier"], multiply["OFM_SCALE.shift"]) == (1, 0)
        and total.choice("ACTIVATION.function") == "none"
    )
