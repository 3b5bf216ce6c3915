"""The byte format of TVM's Relax executables: little-endian, with every string and list preceded by its length."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import pairwise

import numpy as np

from vm_builder.bytecode.constants import DTYPE_CODES, VOID_DTYPE, Array, Constant, DType
from vm_builder.bytecode.instructions import Call, Function, Goto, If, Instruction, Ret, VMFuncKind
from vm_builder.bytecode.operands import MAX_VALUE, OPERAND_TYPES, VALUE_BITS, VM_STATE, Operand, Register
from vm_builder.errors import FormatError

MAGIC = struct.pack("<Q", 0xD225DE2F4214151E)
MAGIC_WITHOUT_SCOPES = struct.pack("<Q", 0xD225DE2F4214151D)
VERSION = "0.14"
# A magic number, a reserved word, and the device: CPU 0.
TENSOR_HEADER = struct.pack("<QQii", 0xDD5E40F096B4A13F, 0, 1, 0)
PACKED_ARITY = -2


class Tag(IntEnum):
    INT = 1
    FLOAT = 3
    DTYPE = 5
    STRING = 65
    SHAPE = 69
    TENSOR = 70


class Opcode(IntEnum):
    CALL = 1
    RET = 2
    GOTO = 3
    IF = 4


DTYPE_BYTES = {dtype: struct.pack("<BBH", code, dtype.itemsize * 8, 1) for dtype, code in DTYPE_CODES.items()}
DTYPE_BYTES[VOID_DTYPE] = struct.pack("<BBH", 3, 0, 0)
# Older releases of TVM wrote bool as a one-bit unsigned integer.
DTYPES = {data: dtype for dtype, data in DTYPE_BYTES.items()} | {struct.pack("<BBH", 1, 1, 1): np.dtype(np.bool_)}


def encode(functions: Sequence[Function], constants: Sequence[Constant]) -> Iterator[bytes]:
    """The file, piece by piece."""
    yield MAGIC + _string(VERSION) + _words([len(functions)])
    offsets: list[int] = []
    words: list[int] = []
    for function in functions:
        extent = [len(offsets), len(offsets) + len(function.code), function.num_inputs, function.num_registers]
        yield struct.pack("<i", function.kind) + _string(function.name)
        yield _words([*(extent if function.code else [0, 0, PACKED_ARITY, 0]), len(function.param_names)])
        yield from map(_string, function.param_names)
        for instruction in function.code:
            offsets.append(len(words))
            words += _encode_instruction(instruction)
    yield _words([0, len(constants)])
    yield from map(_encode_constant, constants)
    yield _words([len(offsets), *offsets, len(words), *words])


def _words(values: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def _string(text: str) -> bytes:
    data = text.encode()
    return _words([len(data)]) + data


def _encode_instruction(instruction: Instruction) -> list[int]:
    match instruction:
        case Call(callee, args, dst):
            return [Opcode.CALL, dst, callee, len(args), *args]
        case Ret(result):
            return [Opcode.RET, result]
        case Goto(offset):
            return [Opcode.GOTO, offset]
        case If(cond, offset):
            return [Opcode.IF, cond, offset]


def _encode_constant(constant: Constant) -> bytes:
    if isinstance(constant, np.ndarray):
        head = struct.pack("<i", Tag.TENSOR) + TENSOR_HEADER + struct.pack("<i", constant.ndim)
        return head + DTYPE_BYTES[constant.dtype] + _words([*constant.shape, constant.nbytes]) + constant.tobytes()
    if isinstance(constant, np.dtype):
        return struct.pack("<i", Tag.DTYPE) + DTYPE_BYTES[constant]
    if isinstance(constant, tuple):
        return struct.pack("<i", Tag.SHAPE) + _words([len(constant), *constant])
    if isinstance(constant, str):
        return struct.pack("<i", Tag.STRING) + _string(constant)
    if isinstance(constant, float):
        return struct.pack("<id", Tag.FLOAT, constant)
    # The format has no bool. Small integers are always immediates, so a pooled 0 or 1 can stand for one.
    return struct.pack("<iq", Tag.INT, constant)


class _Reader:
    """Never allocates for a length before it has seen that many bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self.data) - self.position:
            raise FormatError(f"the file is cut or corrupted: {size} bytes are expected at byte {self.position}")
        self.position += size
        return self.data[self.position - size : self.position]

    def integer(self, size: int = 8) -> int:
        return int.from_bytes(self.take(size), "little", signed=True)

    def items(self) -> range:
        """The positions in a list."""
        return range(int.from_bytes(self.take(8), "little"))

    def words(self, count: int) -> tuple[int, ...]:
        data = self.take(8 * count)
        return struct.unpack(f"<{count}q", data)

    def string(self) -> str:
        try:
            return self.take(self.integer()).decode()
        except UnicodeDecodeError:
            raise FormatError(f"the string that ends at byte {self.position} is not UTF-8") from None

    def dtype(self) -> DType:
        data = self.take(4)
        if data not in DTYPES:
            raise FormatError("unknown element type: code {}, {} bits, {} lanes".format(*struct.unpack("<BBH", data)))
        return DTYPES[data]


def decode(data: bytes) -> tuple[list[Function], list[Constant]]:
    """The tables of a file, not yet verified."""
    magic = data[:8]
    if magic not in (MAGIC, MAGIC_WITHOUT_SCOPES):
        raise FormatError("this is not an executable in TVM's format: the magic number is missing")
    reader = _Reader(data)
    reader.take(len(magic))
    if (version := reader.string()) != VERSION:
        raise FormatError(f"the format's version is {version[:20]!r}; only {VERSION} is known")
    entries = [_decode_function(reader) for _ in reader.items()]
    if magic == MAGIC and reader.items():
        raise FormatError("the executable puts constants in device memory scopes, which this machine does not have")
    constants = [_decode_constant(reader) for _ in reader.items()]
    offsets = reader.words(reader.integer())
    words = reader.words(reader.integer())
    if reader.position != len(data):
        raise FormatError(f"{len(data) - reader.position} bytes follow the end of the executable")
    code = tuple(_decode_instruction(words, start, stop) for start, stop in pairwise([*offsets, len(words)]))
    end = 0
    for start, stop in sorted((start, stop) for function, start, stop in entries if function.kind):
        if not end <= start <= stop <= len(code):
            raise FormatError(f"a function claims instructions {start} to {stop}, which are missing or another's")
        end = stop
    return [replace(each, code=code[start:stop]) if each.kind else each for each, start, stop in entries], constants


def _decode_function(reader: _Reader) -> tuple[Function, int, int]:
    kind, name = reader.integer(4), reader.string()
    start, stop, num_inputs, _ = reader.words(4)
    param_names = tuple(reader.string() for _ in reader.items())
    if kind == VMFuncKind.PACKED_FUNC:
        return Function(name), start, stop
    if kind != VMFuncKind.VM_FUNC:
        raise FormatError(f"function {name!r} is of kind {kind}; only packed and bytecode functions can be loaded")
    return Function(name, VMFuncKind.VM_FUNC, num_inputs, param_names), start, stop


def _decode_constant(reader: _Reader) -> Constant:
    match tag := reader.integer(4):
        case Tag.INT:
            value = reader.integer()
            return bool(value) if value in (0, 1) else value
        case Tag.FLOAT:
            return float(struct.unpack("<d", reader.take(8))[0])
        case Tag.DTYPE:
            return reader.dtype()
        case Tag.STRING:
            return reader.string()
        case Tag.SHAPE:
            return reader.words(reader.integer())
        case Tag.TENSOR:
            return _decode_tensor(reader)
    raise FormatError(f"unknown constant tag {tag} before byte {reader.position}")


def _decode_tensor(reader: _Reader) -> Array:
    header, rank, dtype = reader.take(len(TENSOR_HEADER)), reader.integer(4), reader.dtype()
    shape = reader.words(rank)
    data = reader.take(reader.integer())
    # NumPy allows 64 dimensions, and none so large that the other ones would overflow.
    plausible = header == TENSOR_HEADER and rank <= 64 and min(shape, default=0) >= 0 and dtype != VOID_DTYPE
    if not plausible or math.prod(filter(None, shape)) > MAX_VALUE or math.prod(shape) * dtype.itemsize != len(data):
        raise FormatError(f"the tensor that ends at byte {reader.position} is corrupted")
    return np.frombuffer(data, dtype).reshape(shape)


def _decode_instruction(words: tuple[int, ...], start: int, stop: int) -> Instruction:
    match words[start:stop] if 0 <= start < stop <= len(words) else ():
        case (Opcode.CALL, dst, callee, count, *args) if count == len(args):
            return Call(callee, tuple(map(_operand, args)), _register(dst))
        case (Opcode.RET, result):
            return Ret(_register(result))
        case (Opcode.GOTO, offset):
            return Goto(offset)
        case (Opcode.IF, cond, offset):
            return If(_register(cond), offset)
    raise FormatError(f"words {start} to {stop} are not an instruction")


def _operand(word: int) -> Operand:
    kind = word >> VALUE_BITS
    if not 0 <= kind < len(OPERAND_TYPES) or OPERAND_TYPES[kind](word).value < -MAX_VALUE:
        raise FormatError(f"{word:#x} is not an operand")
    return OPERAND_TYPES[kind](word)


def _register(word: int) -> Register:
    if not 0 <= word <= VM_STATE:
        raise FormatError(f"{word:#x} is not a register")
    return Register(word)
