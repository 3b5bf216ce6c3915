"""Finds the text in a saved graph that would run as code.

torch evaluates the graph's symbolic sizes, imports what its structures name, and pastes its names into Python source.
Compiling calls its operators. So every string must be a plain name, unless its field is listed here.
"""

import ast
import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping

import torch
from torch._export.serde import schema
from torch._export.serde.union import _Union
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions

from tosac.errors import TosacError

_PYTHON_OPERATOR = re.compile(
    r"_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|abs|eq|ne|lt|le|gt|ge|and_|or_|not_|[lr]shift)"
    r"|math\.(ceil|floor|trunc)|torch\._?sym_(int|float|ite|max|min|not|sqrt|sum)"
)
_MODES_BY_NAME = ("aten", "quantized_decomposed", "torchao")
"""The libraries in which a string chooses a mode. In others it may name a file, a class or a peer."""
_SYMBOL = re.compile(r"[a-z]{1,3}\d+|true|false|oo|int_oo|zoo|nan")
_NUMBER = re.compile(r"[-+.\de]+|[-+]?inf|nan")
_FUNCTIONS = {name for name, kind in vars(functions).items() if isinstance(kind, type) and hasattr(kind, "is_Function")}
_FUNCTIONS |= {"Symbol", "Integer", "Float", "Rational", "Add", "Mul", "Pow", "Abs", "floor", "ceiling", "Piecewise"}
_FUNCTIONS |= {"And", "Or", "Not", "Eq", "Ne", "Equality", "Unequality", "ExprCondPair"}
_FUNCTIONS |= {"LessThan", "GreaterThan", "StrictLessThan", "StrictGreaterThan"}
_FACTORIES = ("dict", "float", "int", "list", "set")


def code_in_graph(program: schema.ExportedProgram) -> Iterator[str]:
    """Describes each text in the saved graph that would run as code."""
    for owner, field, text in _strings(program, schema.ExportedProgram, ""):
        what, is_data = _FIELDS.get((owner, field), ("name", _is_name))
        if not is_data(text):
            yield f"its graph has the {what} {text[:120]!r}"


def _strings(value: object, owner: type, field: str) -> Iterator[tuple[type, str, str]]:
    """Each string with the field that holds it, whatever type the field should have."""
    if isinstance(value, str):
        yield owner, field, value
    elif isinstance(value, _Union):
        yield from _strings(value.value, type(value), str(value.type))
    elif dataclasses.is_dataclass(value):
        for name, item in vars(value).items():
            yield from _strings(item, type(value), name)
    elif isinstance(value, list | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(item, owner, field)


def _is_name(text: str) -> bool:
    return not text or text.isidentifier()


def _is_label(text: str) -> bool:
    """Whether FX can write it between double quotes. A module's path may hold any key of a ModuleDict."""
    return text.isprintable() and not {'"', "\\"} & set(text)


def _is_operator(text: str) -> bool:
    match text.split("."):
        case ["torch", "ops", "higher_order", name]:
            return name in torch._ops._higher_order_ops  # none is called: the importer knows a few, and refuses others
        case ["torch", "ops", library, name, overload] if all(map(str.isidentifier, (library, name, overload))):
            for known in torch._C._jit_get_schemas_for_operator(f"{library}::{name}"):
                if (known.overload_name or "default") == overload:
                    texts = [each.name for each in known.arguments if "str" in str(each.type)]
                    return not texts or (library in _MODES_BY_NAME and "filename" not in texts)
            raise TosacError(
                f"The model calls {library}.{name}.{overload}, which torch {torch.__version__} does not know. "
                "Import the package that defines it, and compile from Python or from a .py file's build()."
            )
    return bool(_PYTHON_OPERATOR.fullmatch(text))


def _is_formula(text: str) -> bool:
    """Whether it is only arithmetic. SymPy parses with eval, as does any of its functions that is given a string."""
    try:
        return text.isascii() and text.isprintable() and _is_arithmetic(ast.parse(text, mode="eval").body)
    except SyntaxError:
        return False


def _is_arithmetic(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value):
            return isinstance(value, int | float)
        case ast.Name(name):
            return bool(_SYMBOL.fullmatch(name))
        case ast.Call(ast.Name("Symbol" | "Float" as kind), [ast.Constant(str(text))], keywords):
            is_plain = (_SYMBOL if kind == "Symbol" else _NUMBER).fullmatch(text)
            return bool(is_plain) and all(_is_arithmetic(each.value) for each in keywords)
        case ast.Call(ast.Name(name), operands, []):
            return name in _FUNCTIONS and all(map(_is_arithmetic, operands))
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            return _is_arithmetic(left) and _is_arithmetic(right)
        case ast.UnaryOp(_, operand):
            return _is_arithmetic(operand)
    return False


def _is_structure(text: str) -> bool:
    _, root = json.loads(text)
    pending = [root]
    while pending:
        node = pending.pop()
        if node["type"] is not None and not _has_plain_context(node["type"], node["context"]):
            return False
        pending += node["children_spec"]
    return True


def _has_plain_context(kind: str, context: object) -> bool:
    if kind == "collections.defaultdict" and isinstance(context, dict):
        return context["default_factory_module"] == "builtins" and context["default_factory_name"] in _FACTORIES
    if kind == "collections.namedtuple" or kind not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        return True  # torch only looks the name up
    if pytree.SUPPORTED_SERIALIZED_TYPES[pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[kind]].from_dumpable_context:
        return False
    return isinstance(context, str) and '"__enum__":' not in json.dumps(json.loads(context))


def _is_never_run(text: str) -> bool:
    return True


_LABEL, _TEXT = ("name", _is_label), ("text", _is_never_run)
_FIELDS: Mapping[tuple[type, str], tuple[str, Callable[[str], bool]]] = {
    (schema.Node, "target"): ("function", _is_operator),
    (schema.Argument, "as_operator"): ("function", _is_operator),
    (schema.SymExpr, "expr_str"): ("formula", _is_formula),
    (schema.ModuleCallSignature, "in_spec"): ("structure", _is_structure),
    (schema.ModuleCallSignature, "out_spec"): ("structure", _is_structure),
    (schema.ModuleCallSignature, "forward_arg_names"): _LABEL,
    (schema.ModuleCallEntry, "fqn"): _LABEL,
    (schema.InputToParameterSpec, "parameter_name"): _LABEL,
    (schema.InputToBufferSpec, "buffer_name"): _LABEL,
    (schema.InputToTensorConstantSpec, "tensor_constant_name"): _LABEL,
    (schema.BufferMutationSpec, "buffer_name"): _LABEL,
    (schema.ParameterMutationSpec, "parameter_name"): _LABEL,
    (schema.GradientToParameterSpec, "parameter_name"): _LABEL,
    (schema.Argument, "as_string"): _TEXT,
    (schema.Argument, "as_strings"): _TEXT,
    (schema.ConstantValue, "as_string"): _TEXT,
    (schema.Node, "metadata"): _TEXT,
    (schema.GraphModule, "metadata"): _TEXT,
    (schema.GraphModule, "treespec_namedtuple_fields"): _TEXT,
    (schema.ExportedProgram, "range_constraints"): _TEXT,
    (schema.ExportedProgram, "torch_version"): _TEXT,
    (schema.ExportedProgram, "guards_code"): _TEXT,  # arm-passes works out their arithmetic, and never executes them
}
