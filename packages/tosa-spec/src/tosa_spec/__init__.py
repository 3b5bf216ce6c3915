"""TOSA 1.0: specifications, graphs, a verifier, files, a text form and an interpreter."""

from .context import TosaLoweringContext, get_context_shape_env, get_context_spec
from .device import Device, Prices
from .dtypes import DType
from .enums import NanMode, Op, ResizeMode, RoundingMode
from .errors import TosaError, UnpredictableError
from .files.reader import read_graph
from .files.writer import write_graph
from .interpreter import Interpreter
from .ir import Graph, Operator, Value
from .specification import Tosa_1_00, Tosa_1_1, TosaSpecification, TosaSpecMapping, tosa_spec_in_set
from .tensors import TensorType, Variable
from .text.parser import parse_graph
from .text.printer import format_graph
from .verifier import Violation, verify, verify_operator

__all__ = [
    "DType",
    "Device",
    "Graph",
    "Interpreter",
    "NanMode",
    "Op",
    "Operator",
    "Prices",
    "ResizeMode",
    "RoundingMode",
    "TensorType",
    "TosaError",
    "TosaLoweringContext",
    "TosaSpecMapping",
    "TosaSpecification",
    "Tosa_1_00",
    "Tosa_1_1",
    "UnpredictableError",
    "Value",
    "Variable",
    "Violation",
    "format_graph",
    "get_context_shape_env",
    "get_context_spec",
    "parse_graph",
    "read_graph",
    "tosa_spec_in_set",
    "verify",
    "verify_operator",
    "write_graph",
]
