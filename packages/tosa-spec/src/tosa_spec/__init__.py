"""TOSA 1.0 and 1.1: specifications, graphs, a verifier, files, a text form and an interpreter."""

from .context import TosaLoweringContext, get_context_shape_env, get_context_spec
from .device import Device, Prices
from .dtypes import UNKNOWN, DType, join_scales, split_scales
from .enums import NanMode, Op, ResizeMode, RoundingMode
from .errors import TosaError, UnpredictableError
from .files.reader import read_graph, read_version
from .files.writer import write_graph
from .interpreter import Interpreter
from .ir import Graph, Operator, Value
from .library.base import LibraryOp
from .library.external import ExternalCall
from .library.fourier import RealFft
from .library.ranking import NonMaxSuppression, TopK
from .resolution import is_resolved, resolve_shapes
from .specification import Tosa_1_00, Tosa_1_1, TosaSpecification, TosaSpecMapping, tosa_spec_in_set
from .tensors import TensorType, Variable
from .text.parser import parse_graph
from .text.printer import format_graph
from .verifier import Violation, verify, verify_operator
from .versions import uses_of_1_1

__all__ = [
    "UNKNOWN",
    "DType",
    "Device",
    "ExternalCall",
    "Graph",
    "Interpreter",
    "LibraryOp",
    "NanMode",
    "NonMaxSuppression",
    "Op",
    "Operator",
    "Prices",
    "RealFft",
    "ResizeMode",
    "RoundingMode",
    "TensorType",
    "TopK",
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
    "is_resolved",
    "join_scales",
    "parse_graph",
    "read_graph",
    "read_version",
    "resolve_shapes",
    "split_scales",
    "tosa_spec_in_set",
    "uses_of_1_1",
    "verify",
    "verify_operator",
    "write_graph",
]
