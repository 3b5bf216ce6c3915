"""The two instruction sets. The U65 has the U55's.

A command either starts an operation, or sets a register that later operations read. Names follow Arm's, shortened.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from ethosu_sim.npu import Family


@dataclass(frozen=True)
class Field:
    """Some bits of a command's value. With `names`, only those values are allowed."""

    start: int
    width: int
    names: Mapping[int, str] = field(default_factory=dict)

    def of(self, value: int) -> int:
        return value >> self.start & (1 << self.width) - 1


class Address(Field):
    """A field of forty bits, of which the top eight come first. Strides and lengths have this form too."""

    def of(self, value: int) -> int:
        return value >> 16 | (value & 0xFF) << 32


@dataclass(frozen=True)
class Command:
    """A command's name and its fields. If it has only one field, that is nameless."""

    name: str
    fields: Mapping[str, Field]


InstructionSet: TypeAlias = Mapping[int, Command]


def is_operation(code: int) -> bool:
    return code < 0x100 or code >= 0x4100


def _command(name: str, only: Field | None = None, /, **fields: Field) -> Command:
    return Command(name, fields if only is None else {"": only})


def _choice(start: int, width: int, *names: str, **numbered: int) -> Field:
    return Field(start, width, dict(enumerate(names)) | {number: name for name, number in numbered.items()})


_HALF, _WORD, _ADDRESS, _REGION = Field(0, 16), Field(16, 32), Address(0, 40), Field(0, 3)


def _precision(size_at: int) -> dict[str, Field]:
    return {
        "sign": _choice(0, 1, "unsigned", "signed"),
        "bits": _choice(size_at, 2, "8", "16", "32", "64"),
        "layout": _choice(6, 2, "NHWC", "NHCWB16"),
    }


def _feature_map(name: str, first: int, addresses: int) -> dict[int, Command]:
    """Inputs (IFM and IFM2) and the output (OFM) are described alike."""
    return {
        first: _command(f"{name}_WIDTH0_M1", _HALF),
        first + 1: _command(f"{name}_HEIGHT0_M1", _HALF),
        first + 2: _command(f"{name}_HEIGHT1_M1", _HALF),
        first + 5: _command(f"{name}_REGION", _REGION),
        **{addresses + tile: _command(f"{name}_BASE{tile}", _ADDRESS) for tile in range(4)},
        **{addresses + 4 + index: _command(f"{name}_STRIDE_{axis}", _ADDRESS) for index, axis in enumerate("XYC")},
    }


def _stream(name: str, code: int, length_bits: int) -> dict[int, Command]:
    return {
        code: _command(f"{name}_BASE", _ADDRESS),
        code + 1: _command(f"{name}_LENGTH", Field(16, length_bits)),
    }


_ELEMENTWISE = ("MUL", "ADD", "SUB", "MIN", "MAX", "LRELU", "ABS", "CLZ", "SHR", "SHL")
_DMA_END = {"region": _REGION, "place": _choice(8, 1, "external", "internal")}
_DMA_AXES = _choice(9, 2, "1D", "2D", "3D")
_SCALE_MODE = _choice(8, 1, "per_channel", "global")

_COMMON = {
    0x000: _command("STOP", mask=_HALF),
    0x001: _command("IRQ", mask=_HALF),
    0x003: _command("DEPTHWISE"),
    0x010: _command("DMA_START"),
    0x011: _command("DMA_WAIT", Field(0, 2)),
    0x012: _command("KERNEL_WAIT", Field(0, 2)),
    0x013: _command("PMU_MASK", Field(0, 1)),
    0x100: _command("IFM_PAD_TOP", Field(0, 7)),
    0x101: _command("IFM_PAD_LEFT", Field(0, 7)),
    0x102: _command("IFM_PAD_RIGHT", Field(0, 8)),
    0x103: _command("IFM_PAD_BOTTOM", Field(0, 8)),
    0x104: _command("IFM_DEPTH_M1", _HALF),
    0x107: _command("IFM_UPSCALE", _choice(0, 2, "none", "nearest", "zeros")),
    0x109: _command("IFM_ZERO_POINT", _HALF),
    0x111: _command("OFM_WIDTH_M1", _HALF),
    0x112: _command("OFM_HEIGHT_M1", _HALF),
    0x113: _command("OFM_DEPTH_M1", _HALF),
    0x115: _command("OFM_BLK_WIDTH_M1", _HALF),
    0x116: _command("OFM_BLK_HEIGHT_M1", _HALF),
    0x117: _command("OFM_BLK_DEPTH_M1", _HALF),
    0x118: _command("OFM_ZERO_POINT", _HALF),
    0x120: _command("KERNEL_WIDTH_M1", _HALF),
    0x121: _command("KERNEL_HEIGHT_M1", _HALF),
    0x122: _command(
        "KERNEL_STRIDE",
        x_low=Field(0, 1),
        y_low=Field(1, 1),
        order=_choice(2, 1, "depth_first", "part_kernel"),
        dilate_x=Field(3, 1),
        dilate_y=Field(4, 1),
        split=_choice(5, 1, "8x8", "4x4"),
        x_high=Field(6, 1),
        y_high=Field(9, 1),
    ),
    0x126: _command("ACTIVATION_MIN", _HALF),
    0x127: _command("ACTIVATION_MAX", _HALF),
    0x128: _command("WEIGHT_REGION", _REGION),
    0x129: _command("SCALE_REGION", _REGION),
    0x12F: _command("BLOCKDEP", Field(0, 3)),
    0x132: _command("DMA_SIZE0", _HALF),
    0x133: _command("DMA_SIZE1", _HALF),
    0x189: _command("IFM2_ZERO_POINT", _HALF),
    0x4030: _command("DMA_SRC", _ADDRESS),
    0x4031: _command("DMA_DST", _ADDRESS),
    0x4032: _command("DMA_LEN", _ADDRESS),
    **_feature_map("IFM", 0x10A, 0x4000),
    **_feature_map("OFM", 0x11A, 0x4010),
    **_feature_map("IFM2", 0x18A, 0x4080),
    **_stream("WEIGHT0", 0x4020, 32),
    **_stream("WEIGHT1", 0x4090, 32),
    **_stream("SCALE0", 0x4022, 20),
}

_U55_ROUNDING = _choice(14, 2, "double", "toward_zero", "natural")
_U55_SCALE = {"shift": Field(0, 6), "multiplier": _WORD}
_U55 = _COMMON | {
    0x002: _command("CONV"),
    0x005: _command("POOL", _choice(0, 3, "MAX", "AVERAGE", "REDUCE_SUM")),
    0x006: _command("ELEMENTWISE", _choice(0, 6, *_ELEMENTWISE)),
    0x105: _command("IFM_PRECISION", **_precision(2), scaled=_choice(8, 2, "both", "A", "B"), rounding=_U55_ROUNDING),
    0x10D: _command("IFM_IB_END", Field(0, 6)),
    0x114: _command("OFM_PRECISION", **_precision(1), scale=_SCALE_MODE, rounding=_U55_ROUNDING),
    0x123: _command("PARALLEL_MODE", _choice(0, 1, "one_core", "two_cores")),
    0x124: _command("ACC_FORMAT", _choice(0, 2, "32", "40", "float")),
    0x125: _command(
        "ACTIVATION",
        function=_choice(0, 5, none=0, tanh=3, sigmoid=4, **{f"table{slot}": 16 + slot for slot in range(8)}),
        clip=_choice(12, 3, output=0, uint8=2, int8=3, int16=5),
    ),
    0x12D: _command("AB_START", Field(0, 6)),
    0x130: _command("DMA_SRC_REGION", **_DMA_END, axes=_DMA_AXES),
    0x131: _command("DMA_DST_REGION", **_DMA_END, axes=_DMA_AXES),
    0x180: _command("IFM2_BROADCAST", axes=Field(0, 3), swapped=Field(6, 1), scalar=Field(7, 1)),
    0x181: _command("IFM2_SCALAR", _HALF),
    0x185: _command("IFM2_PRECISION", **_precision(2)),
    0x18D: _command("IFM2_IB_START", Field(0, 6)),
    0x4024: _command("OFM_SCALE", **_U55_SCALE),
    0x4025: _command("OPA_SCALE", **_U55_SCALE),
    0x4026: _command("OPB_SCALE", Field(16, 16)),
    0x4033: _command("DMA_SKIP0", _ADDRESS),
    0x4034: _command("DMA_SKIP1", _ADDRESS),
    **_stream("SCALE1", 0x4092, 20),
}

_STORAGE = _choice(14, 2, "tiles", "tiles_3x1", "chained", "none")
_U85_BROADCAST = {"axes": Field(0, 3), "scalar": Field(3, 1)}
_U85_SCALE = {"shift": Field(0, 6), "early": Field(6, 5), "multiplier": Field(16, 31)}
_U85_ROUNDINGS = ("double", "natural", "double_up", "away_from_zero", "toward_zero", "down")
_RESIZE_STEP = {"whole": Field(0, 4), "block_whole": Field(4, 11), "rest": Field(16, 11), "block_rest": Field(32, 11)}
_U85_ELEMENTWISE = {"LSR": 10, "DIV": 11, "EQ": 16, "NE": 17, "GE": 18, "GT": 19}
_U85_BITWISE = {"AND": 33, "OR": 34, "XOR": 35, "NOT": 36, "AND_NOT": 42}
_U85 = _COMMON | {
    0x002: _command("CONV", _choice(0, 1, "stored_weights", "IFM2_weights")),
    0x005: _command(
        "POOL", _choice(0, 3, "MAX", "AVERAGE", "REDUCE_SUM", "SUM", "NONE", "MIN", "ARGMAX_X", "ARGMAX_Y")
    ),
    0x006: _command("ELEMENTWISE", _choice(0, 6, *_ELEMENTWISE, **_U85_ELEMENTWISE, **_U85_BITWISE)),
    0x007: _command("RESIZE", _choice(0, 2, "BILINEAR", "REPLICATE", "NEAREST")),
    0x105: _command("IFM_PRECISION", **_precision(2), storage=_STORAGE),
    0x108: _command("IFM_BROADCAST", **_U85_BROADCAST),
    0x114: _command(
        "OFM_PRECISION",
        **_precision(1),
        scale=_SCALE_MODE,
        reverse=_choice(9, 2, "none", "H", "W", "C"),
        order=_choice(11, 3, "HWC", "WHC", "HCW", "WCH", CHW=6, CWH=7),
        storage=_STORAGE,
    ),
    0x124: _command(
        "ACC_FORMAT",
        bits=_choice(0, 2, "32", "48"),
        start=_choice(4, 2, "reset", "keep", "IFM2"),
        output=_choice(6, 1, "on", "off"),
        micro_block=_choice(8, 3, "1x1", "1x2", "1x4", "2x2", "2x4", "4x4"),
    ),
    0x125: _command(
        "ACTIVATION",
        function=_choice(0, 5, "none", "u8_u8", s8_s8=4, s8_s16=5, s8_s32=7, s16_s16=8, s16_s32=9, tanh=10, sigmoid=11),
        slot=Field(5, 3),
        clip=_choice(12, 1, "on", "off"),
    ),
    0x12A: _command("RESIZE_X_SCALE_N_M1", Field(0, 11)),
    0x12B: _command("RESIZE_Y_SCALE_N_M1", Field(0, 11)),
    0x12C: _command("RESIZE_X_OFFSET", Field(0, 12)),
    0x12D: _command("RESIZE_Y_OFFSET", Field(0, 12)),
    0x12E: _command("WEIGHT_FORMAT", format=_choice(0, 1, "standard", "fast"), sparse=Field(4, 1)),
    0x130: _command("DMA_SRC_REGION", **_DMA_END, axes=_DMA_AXES, indexed=Field(11, 1)),
    0x131: _command("DMA_DST_REGION", **_DMA_END, indexed=Field(11, 1)),
    0x134: _command("DMA_IDX_REGION", _REGION),
    0x180: _command("IFM2_BROADCAST", **_U85_BROADCAST),
    0x185: _command("IFM2_PRECISION", **_precision(2), storage=_STORAGE),
    0x4024: _command("OFM_SCALE", **_U85_SCALE, rounding=_choice(13, 3, *_U85_ROUNDINGS)),
    0x4025: _command("IFM_SCALE", **_U85_SCALE, rounding=_choice(13, 1, *_U85_ROUNDINGS[:2])),
    0x4026: _command("IFM2_SCALE", **_U85_SCALE, rounding=_choice(13, 1, *_U85_ROUNDINGS[:2])),
    0x4027: _command("OP_SCALAR", _WORD),
    0x4033: _command("DMA_SRC_STRIDE0", _ADDRESS),
    0x4034: _command("DMA_SRC_STRIDE1", _ADDRESS),
    0x4035: _command("DMA_DST_STRIDE0", _ADDRESS),
    0x4036: _command("DMA_DST_STRIDE1", _ADDRESS),
    0x4037: _command("DMA_IDX", _ADDRESS),
    0x4038: _command("DMA_IDX_MAX", Field(16, 31)),
    0x4039: _command("DMA_IDX_SKIP1", _ADDRESS),
    **_stream("WEIGHT2", 0x4092, 32),
    **_stream("WEIGHT3", 0x4094, 32),
    0x4096: _command("RESIZE_X_STEP", **_RESIZE_STEP),
    0x4097: _command("RESIZE_Y_STEP", **_RESIZE_STEP),
    0x4100: _command("BRANCH", when=_choice(0, 1, "always", "true"), target=_WORD),
}

INSTRUCTION_SETS: dict[Family, InstructionSet] = {"u55": _U55, "u65": _U55, "u85": _U85}
