"""The enumerations of `tosa.fbs`, with the numbers that files use."""

from enum import Enum, auto


class ResizeMode(Enum):
    """How RESIZE finds a value between two pixels."""

    NEAREST = 1
    BILINEAR = 2


class NanMode(Enum):
    """Whether a maximum, a minimum or a clamp passes NaN on or ignores it."""

    PROPAGATE = 1
    IGNORE = 2


class RoundingMode(Enum):
    """How RESCALE rounds."""

    SINGLE_ROUND = 1
    INEXACT_ROUND = 2
    DOUBLE_ROUND = 3


class Op(Enum):
    """The operators of TOSA 1.0, then those that 1.1 adds. Each number is also the tag of its attribute table."""

    ARGMAX = auto()
    AVG_POOL2D = auto()
    CONV2D = auto()
    CONV3D = auto()
    DEPTHWISE_CONV2D = auto()
    FFT2D = auto()
    MATMUL = auto()
    MAX_POOL2D = auto()
    RFFT2D = auto()
    TRANSPOSE_CONV2D = auto()
    CLAMP = auto()
    ERF = auto()
    SIGMOID = auto()
    TANH = auto()
    ADD = auto()
    ARITHMETIC_RIGHT_SHIFT = auto()
    BITWISE_AND = auto()
    BITWISE_OR = auto()
    BITWISE_XOR = auto()
    INTDIV = auto()
    LOGICAL_AND = auto()
    LOGICAL_LEFT_SHIFT = auto()
    LOGICAL_RIGHT_SHIFT = auto()
    LOGICAL_OR = auto()
    LOGICAL_XOR = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    MUL = auto()
    POW = auto()
    SUB = auto()
    TABLE = auto()
    ABS = auto()
    BITWISE_NOT = auto()
    CEIL = auto()
    CLZ = auto()
    COS = auto()
    EXP = auto()
    FLOOR = auto()
    LOG = auto()
    LOGICAL_NOT = auto()
    NEGATE = auto()
    RECIPROCAL = auto()
    RSQRT = auto()
    SIN = auto()
    SELECT = auto()
    EQUAL = auto()
    GREATER = auto()
    GREATER_EQUAL = auto()
    REDUCE_ALL = auto()
    REDUCE_ANY = auto()
    REDUCE_MAX = auto()
    REDUCE_MIN = auto()
    REDUCE_PRODUCT = auto()
    REDUCE_SUM = auto()
    CONCAT = auto()
    PAD = auto()
    RESHAPE = auto()
    REVERSE = auto()
    SLICE = auto()
    TILE = auto()
    TRANSPOSE = auto()
    GATHER = auto()
    SCATTER = auto()
    RESIZE = auto()
    CAST = auto()
    RESCALE = auto()
    CONST = auto()
    IDENTITY = auto()
    CUSTOM = auto()
    COND_IF = auto()
    WHILE_LOOP = auto()
    VARIABLE = auto()
    VARIABLE_WRITE = auto()
    VARIABLE_READ = auto()
    CONST_SHAPE = auto()

    MATMUL_T_BLOCK_SCALED = auto()
    CAST_FROM_BLOCK_SCALED = auto()
    CAST_TO_BLOCK_SCALED = auto()
    DIM = auto()
    CONCAT_SHAPE = auto()
    ADD_SHAPE = auto()
    SUB_SHAPE = auto()
    MUL_SHAPE = auto()
    SLICE_SHAPE = auto()
    EXP2_SHAPE = auto()
    LOG2_CEIL_SHAPE = auto()
    LOG2_FLOOR_SHAPE = auto()
    MAX_SHAPE = auto()
    MIN_SHAPE = auto()
    MOD_SHAPE = auto()
    DIV_CEIL_SHAPE = auto()
    DIV_FLOOR_SHAPE = auto()
    ASSERT_EQUAL_SHAPE = auto()
    CONV2D_BLOCK_SCALED = auto()
    MAX_POOL2D_ADAPTIVE = auto()
    AVG_POOL2D_ADAPTIVE = auto()
    RESHAPE_BLOCK_SCALED = auto()
    ROW_GATHER_BLOCK_SCALED = auto()
    ROW_GATHER = auto()
    MATMUL_T = auto()
    ARGMIN = auto()


OPS_OF_1_1 = frozenset(op for op in Op if op.value > Op.CONST_SHAPE.value)
