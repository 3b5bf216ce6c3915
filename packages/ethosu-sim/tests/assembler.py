"""Writes small command streams by hand, so that these tests need no compiler."""

import struct
from dataclasses import dataclass

import numpy as np

from ethosu_sim import Payload, Port, Simulator
from ethosu_sim.stream.isa import INSTRUCTION_SETS, Address

WEIGHTS, SCRATCH, FAST = 0, 1, 2
U55, U55_SMALL, U65, U85 = "u55-128", "u55-64", "u65-256", "u85-256"
SIDES = "TOP", "LEFT", "BOTTOM", "RIGHT"
# By MACs: the banks at which IFM2, the accumulators and the tables start. This suits small blocks of any type.
BANKS = {32: (6, 10, 14), 64: (6, 6, 14), 128: (10, 10, 22), 256: (18, 26, 46), 512: (18, 26, 46)}


@dataclass(frozen=True)
class Map:
    """A feature map of (height, width, channels)."""

    offset: int
    shape: tuple[int, int, int]
    dtype: str = "int8"
    zero_point: int = 0
    bricks: bool = False
    region: int = SCRATCH
    chained: bool = False
    row_stride: int | None = None

    @property
    def port(self):
        return Port((1, 1, 1, *self.shape), np.dtype(self.dtype).itemsize, self.offset, SCRATCH)


class Assembler:
    """Each operation's method sets every register that the operation reads, and then starts it."""

    def __init__(self, npu, scratch=4096):
        self.family, macs = npu.split("-")
        self.macs, self.scratch, self.words, self.weights = int(macs), scratch, [], b""
        self.commands = {command.name: (code, command) for code, command in INSTRUCTION_SETS[self.family].items()}
        self.is_u85 = self.family == "u85"

    @property
    def here(self):
        return 4 * len(self.words)

    def emit(self, name, only=None, /, **fields):
        (code, command), value = self.commands[name], 0
        for key, given in (fields if only is None else {"": only}).items():
            field = command.fields[key]
            number = {text: n for n, text in field.names.items()}.get(given, given) & (1 << field.width) - 1
            value |= (number & 0xFFFFFFFF) << 16 | number >> 32 if isinstance(field, Address) else number << field.start
        self.words += [code | (value & 0xFFFF) << 16, *([value >> 16] if code & 0x4000 else [])]
        return self

    def set(self, **registers):
        for name, value in registers.items():
            self.emit(name, value)
        return self

    def constant(self, data):
        """Its offset in the weights."""
        self.weights += bytes(-len(self.weights) % 16)
        offset, self.weights = len(self.weights), self.weights + bytes(data)
        return offset

    def feature_map(self, name, x, **precision):
        (height, width, depth), dtype = x.shape, np.dtype(x.dtype)
        across = (16 if x.bricks else depth) * dtype.itemsize
        down = x.row_stride or width * across * (-(-depth // 16) if x.bricks else 1)
        registers = {"REGION": x.region, "BASE0": x.offset, "ZERO_POINT": x.zero_point}
        registers |= {"HEIGHT0_M1": height - 1, "HEIGHT1_M1": height - 1, "WIDTH0_M1": width - 1}
        registers |= {"STRIDE_X": across, "STRIDE_Y": down, "STRIDE_C": width * across}
        self.set(**{f"{name}_{key}": value for key, value in registers.items()})
        precision |= {"storage": "chained"} if x.chained else {}
        bits = str(8 * dtype.itemsize)
        return self.emit(f"{name}_PRECISION", sign=dtype.kind == "i", bits=bits, layout=x.bricks, **precision)

    def output(
        self, y, scale=(1, 0), rounding="natural", clamp=None, table=False, block=(2, 2, 8), dependency=0, **precision
    ):
        """Without a `scale`, each channel has its own. `clamp=False` keeps the low bits."""
        self.set(OFM_BLK_HEIGHT_M1=block[0] - 1, OFM_BLK_WIDTH_M1=block[1] - 1, OFM_BLK_DEPTH_M1=block[2] - 1)
        self.set(BLOCKDEP=dependency)
        limits, (multiplier, shift) = np.iinfo(y.dtype), scale or (1, 0)
        low, high = clamp or (max(limits.min, -(2**15)), min(limits.max, 2**15 - 1))
        self.set(OFM_HEIGHT_M1=y.shape[0] - 1, OFM_WIDTH_M1=y.shape[1] - 1, OFM_DEPTH_M1=y.shape[2] - 1)
        self.set(ACTIVATION_MIN=low, ACTIVATION_MAX=high, IFM_UPSCALE="none")
        if self.is_u85:
            function = f"s{limits.bits}_s{limits.bits}" if table else "none"
            self.emit("ACTIVATION", function=function, clip="off" if limits.bits > 16 or clamp is False else "on")
            self.emit("OFM_SCALE", multiplier=multiplier, shift=shift, rounding=rounding)
        else:
            self.emit("ACTIVATION", function="table0" if table else "none")
            self.emit("OFM_SCALE", multiplier=multiplier, shift=shift)
            precision |= {"rounding": rounding}
        return self.feature_map("OFM", y, scale="global" if scale else "per_channel", **precision)

    def window(self, x, kernel=(1, 1), stride=(1, 1), pad=(0, 0, 0, 0)):
        self.feature_map("IFM", x).set(**{f"IFM_PAD_{side}": amount for side, amount in zip(SIDES, pad, strict=True)})
        self.set(IFM_DEPTH_M1=x.shape[2] - 1, KERNEL_HEIGHT_M1=kernel[0] - 1, KERNEL_WIDTH_M1=kernel[1] - 1)
        (y_high, y_low), (x_high, x_low) = (divmod(step - 1, 2) for step in stride)
        self.emit("KERNEL_STRIDE", y_low=y_low, y_high=y_high, x_low=x_low, x_high=x_high)
        if self.is_u85:
            return self.emit("ACC_FORMAT", micro_block="2x2")
        _, accumulators, _ = BANKS[self.macs]
        return self.set(ACC_FORMAT="32", IFM_IB_END=accumulators, AB_START=accumulators)

    def pool(self, function, x, y, kernel=(1, 1), stride=(1, 1), pad=(0, 0, 0, 0), **output):
        return self.window(x, kernel, stride, pad).output(y, **output).set(POOL=function)

    def copy(self, x, y, **output):
        """A pool of one pixel, which is how the NPU rescales and looks up."""
        return self.pool("SUM" if self.is_u85 else "AVERAGE", x, y, **output)

    def operands(self, a, b, y):
        for name, x in ("IFM", a), ("IFM2", b or a):
            self.feature_map(name, x)
            axes = sum(1 << axis for axis in range(3) if x.shape[axis] < y.shape[axis])
            if self.is_u85:
                self.emit(f"{name}_SCALE", multiplier=1, rounding="natural")
            if self.is_u85 or name == "IFM2":
                self.emit(f"{name}_BROADCAST", axes=axes)
        if self.is_u85:
            return self
        second, _, tables = BANKS[self.macs]
        self.set(IFM2_IB_START=second, IFM_IB_END=tables, AB_START=tables)
        return self.emit("OPA_SCALE", multiplier=1).set(OPB_SCALE=1)

    def elementwise(self, function, a, b, y, **output):
        return self.operands(a, b, y).output(y, **output).set(ELEMENTWISE=function)

    def dma(self, source, destination, length):
        """Each end is a region and an offset. The region None is the NPU's RAM."""
        for end, (region, offset) in ("SRC", source), ("DST", destination):
            self.emit(f"DMA_{end}_REGION", region=region or 0, place="internal" if region is None else "external")
            self.emit(f"DMA_{end}", offset)
        return self.set(DMA_LEN=length).emit("DMA_START")

    def load_table(self, entries):
        address = 0 if self.is_u85 else BANKS[self.macs][2] * 1024
        return self.dma((WEIGHTS, self.constant(entries.tobytes())), (None, address), entries.nbytes)

    def payload(self, inputs, outputs):
        words = [*self.words, 0xFFFF << 16]
        configuration = ("u55", "u65", "u85").index(self.family) << 28 | self.macs.bit_length() - 1
        commands = b"COP1" + np.array([1, configuration, 0, 5, len(words) << 16 | 2, *words], "<u4").tobytes()
        ports = (tuple(x.port for x in side) for side in (inputs, outputs))
        return Payload(commands, self.weights, self.scratch, *ports)

    def run(self, inputs, *outputs, **limits):
        """`inputs` maps each feature map to its values. A single output is not put in a list."""
        arrays = [np.asarray(values, x.dtype) for x, values in inputs.items()]
        results = Simulator(self.payload(inputs, outputs), **limits).run(arrays)
        results = [array.view(y.dtype).reshape(y.shape) for array, y in zip(results, outputs, strict=True)]
        return results[0] if len(results) == 1 else results


def packed(payload, keys=()):
    """The bytes that ExecuTorch stores. The blocks in `keys` hold their own name, as a key of the named data."""

    def ports(side):
        rows = (struct.pack("<9I", *port.shape, port.element_size, port.offset, port.region) for port in side)
        return struct.pack("<I", len(side)) + b"".join(rows)

    blocks = {"vela_bin_stream": b"", "cmd_data": payload.commands, "weight_data": payload.weights}
    blocks |= {"scratch_size": struct.pack("<I", payload.scratch_size)}
    blocks |= {"inputs": ports(payload.inputs), "outputs": ports(payload.outputs), "vela_end_stream": b""}
    blocks |= {name: name.encode() for name in keys}
    return b"".join(
        struct.pack("<16sIB11x", name.encode(), len(data), name in keys) + data + bytes(-len(data) % 16)
        for name, data in blocks.items()
    )


def uncompressed(weights):
    """A standard weight stream of one slice, with no palette and nine plain bits for each weight."""
    fields = [(6, 3), (len(weights) - 1, 15), (7, 3), (0, 1), (1, 1), (0, 5), (0, 5), (7, 3)]
    fields += [(abs(int(weight)) << 1 | int(weight < 0), 9) for weight in weights]
    bits = "".join(f"{value:0{width}b}"[::-1] for value, width in fields)
    bits += "1" * (-len(bits) % 128)
    return int(bits[::-1], 2).to_bytes(len(bits) // 8, "little")


def bytewise(*parts):
    """A standard weight stream in which all but the first weight of each part are whole bytes."""

    def header(count):
        return 6 | count - 1 << 3 | 7 << 18 | 1 << 22 | 6 << 33

    stream = b""
    for part in parts:
        first, *rest = (abs(weight) << 1 | (weight < 0) for weight in part.tolist())
        stream += (header(1) | first << 36 | header(len(rest)) << 44).to_bytes(10, "little") + bytes(rest)
    return stream + b"\xff" * (-len(stream) % 16)


def in_stream_order(weights):
    """32 inputs and 8 outputs. The array takes all outputs' weights for 8 inputs at a time."""
    return weights.reshape(8, 4, 8).swapaxes(0, 1).ravel()


def scale_records(bias, multiplier, shift):
    return b"".join(
        int(b).to_bytes(5, "little", signed=True) + struct.pack("<IB", m, s)
        for b, m, s in zip(bias, multiplier, shift, strict=True)
    )


def dense_layer(npu, x, y, weights, bias, multiplier, shift):
    program = Assembler(npu)
    stream, records = uncompressed(in_stream_order(weights)), scale_records(bias, multiplier, shift)
    program.set(WEIGHT_REGION=WEIGHTS, WEIGHT0_BASE=program.constant(stream), WEIGHT0_LENGTH=len(stream))
    program.set(SCALE_REGION=WEIGHTS, SCALE0_BASE=program.constant(records), SCALE0_LENGTH=len(records))
    return program.window(x).output(y, scale=None).emit("CONV")


def random_values(x, seed=0, most=None):
    limits = np.iinfo(x.dtype)
    low, high = (-most, most) if most else (limits.min, limits.max)
    return np.random.default_rng([seed, x.offset]).integers(low, high + 1, x.shape)
