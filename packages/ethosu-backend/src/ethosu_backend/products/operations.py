"""The registers of the operations that write a weight stream and read it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from ethosu_backend.products.runs import FeatureMap
from ethosu_backend.products.stand_ins import blocks_of
from ethosu_sim import Instruction, Issue, Settings

Shape: TypeAlias = tuple[int, int, int]

CONSTANTS = 0
"""The region of the weights."""
TABLE_BYTES = 256
WAIT_FOR_KERNELS, WAIT_FOR_DMAS = Instruction("KERNEL_WAIT"), Instruction("DMA_WAIT")

_INDEPENDENT = 3
"""The BLOCKDEP of an operation that reads nothing of the one before it. Wherever it does, a wait stands between."""
_BOTH_CORES = 3
_NO_WINDOW: Settings = {"IFM_UPSCALE": "none"} | {f"IFM_PAD_{side}": 0 for side in ("TOP", "LEFT", "BOTTOM", "RIGHT")}
_UNSCALED: Settings = {"OFM_PRECISION.scale": "global", "OFM_SCALE.multiplier": 1, "OFM_SCALE.shift": 0}


def load_tables(source: int, address: int, size: int) -> Instruction:
    """From the constants into the NPU's RAM."""
    target: Settings = {"DMA_DST_REGION.region": _BOTH_CORES, "DMA_DST_REGION.place": "internal", "DMA_DST": address}
    return Instruction(
        "DMA_START", 0, {"DMA_SRC_REGION.region": CONSTANTS, "DMA_SRC": source, **target, "DMA_LEN": size}
    )


def copy(like: Issue, source: FeatureMap, target: FeatureMap, shape: Shape, slot: int | None = None) -> Instruction:
    """Bytes as they are, or through the table in that slot. It is a pool of one pixel."""
    function = "none" if slot is None else f"table{slot}"
    settings = {**_maps(source, target, shape, shape), **_window(1), **_UNSCALED, **blocks_of(like)}
    return Instruction("POOL", "AVERAGE", settings | _activation(function, -128, 127))


def multiply_add(like: Issue, source: FeatureMap, target: FeatureMap, factor: int, addend: int) -> Instruction:
    """Sixteen bits from one unsigned byte. The addend is the factor of a second operand, which is 1."""
    byte, wide = replace(source, sign="unsigned"), replace(target, bits=16)
    one: Settings = {"IFM2_BROADCAST.scalar": 1, "IFM2_SCALAR": 1, "IFM2_ZERO_POINT": 0, "IFM2_PRECISION.bits": "8"}
    settings = {**_maps(byte, wide, (1, 1, 1), (1, 1, 1)), **one, "OPA_SCALE.multiplier": factor, "OPB_SCALE": addend}
    settings |= {**_UNSCALED, **blocks_of(like), "IFM2_IB_START": like["IFM2_IB_START"]}
    return Instruction("ELEMENTWISE", "ADD", settings | _activation("none", -(1 << 15), (1 << 15) - 1))


def convolve(
    like: Issue,
    total: Issue,
    maps: tuple[FeatureMap, FeatureMap],
    sizes: tuple[int, int, int, int],
    streams: Sequence[tuple[FeatureMap, int]],
    records: range,
) -> Instruction:
    """A row of pixels, which each tap reads again. It rounds and clamps as `total` did.

    `sizes` are the terms, rows, depth and columns, and `streams` has each core's with its length.
    """
    (left, result), (terms, rows, depth, columns) = maps, sizes
    settings = dict(_maps(replace(left, row_stride=0), result, (terms, rows, depth), (1, rows, columns)))
    settings |= {**_window(terms, like.choice("KERNEL_STRIDE.order")), **blocks_of(like)}
    kept = "OFM_PRECISION.rounding", "ACTIVATION.clip", "ACTIVATION_MIN", "ACTIVATION_MAX"
    settings |= {name: total[name] for name in kept}
    settings |= {"WEIGHT_REGION": streams[0][0].region, "SCALE_REGION": CONSTANTS}
    for core, (stream, length) in enumerate(streams):
        settings |= {f"WEIGHT{core}_BASE": stream.base, f"WEIGHT{core}_LENGTH": length}
        settings |= {f"SCALE{core}_BASE": records.start, f"SCALE{core}_LENGTH": len(records) if length else 0}
    return Instruction("CONV", 0, settings)


def scale_record(total: Issue) -> bytes:
    """One channel's, with no bias and the scale that the sums had."""
    return bytes(5) + total["OFM_SCALE.multiplier"].to_bytes(4, "little") + bytes([total["OFM_SCALE.shift"]])


def _maps(source: FeatureMap, target: FeatureMap, read: Shape, written: Shape) -> Settings:
    settings: dict[str, int | str] = {"IFM_DEPTH_M1": read[2] - 1, "BLOCKDEP": _INDEPENDENT}
    settings |= {f"OFM_{side}_M1": size - 1 for side, size in zip(("HEIGHT", "WIDTH", "DEPTH"), written, strict=True)}
    for name, own, (height, width, _) in ("IFM", source, read), ("OFM", target, written):
        place = {"REGION": own.region, "BASE0": own.base, "ZERO_POINT": own.zero_point}
        place |= {"STRIDE_Y": own.row_stride, "STRIDE_X": own.pixel_stride}
        place |= {"STRIDE_C": own.brick_stride or own.bits // 8}
        place |= {"HEIGHT0_M1": height - 1, "HEIGHT1_M1": height - 1, "WIDTH0_M1": width - 1}
        kind = {"PRECISION.sign": own.sign, "PRECISION.bits": str(own.bits), "PRECISION.layout": own.layout}
        settings |= {f"{name}_{register}": value for part in (place, kind) for register, value in part.items()}
    return settings


def _window(height: int, order: str = "depth_first") -> Settings:
    return {**_NO_WINDOW, "KERNEL_HEIGHT_M1": height - 1, "KERNEL_WIDTH_M1": 0, "KERNEL_STRIDE.order": order}


def _activation(function: str, low: int, high: int) -> dict[str, int | str]:
    return {"ACTIVATION.function": function, "ACTIVATION_MIN": low, "ACTIVATION_MAX": high}
