"""Traces a Python function into an epilogue graph."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping
from copy import copy

import numpy as np
from numpy.typing import DTypeLike

from evt_layout.epilogue.graph import Epilogue
from evt_layout.epilogue.nodes import ACCUMULATOR, Array, LoadNode, StoreNode
from evt_layout.epilogue.symbols import Recorder, Symbol
from evt_layout.epilogue.tensor import Tensor
from evt_layout.errors import LayoutError
from evt_layout.shapes import Shape

Returned = Symbol | tuple[Symbol, ...] | Mapping[str, Symbol]


def trace(
    fn: Callable[..., Returned], examples: Mapping[str, Tensor | Array | float], element_compute: DTypeLike = np.float32
) -> Epilogue:
    """Records what `fn` does to its parameters, one of which is `accum`.

    `examples` describes every parameter, and each result that is not row-major in the type of its value. `fn`
    returns one value, which is called `D`; or a dict; or a tuple of variables, as in `return D, F`.
    """
    tensors = {name: copy(x) if isinstance(x, Tensor) else Tensor.like(np.asarray(x)) for name, x in examples.items()}
    parameters = list(inspect.signature(fn).parameters)
    if missing := [name for name in parameters if name not in tensors]:
        raise LayoutError(f"no example is given for {', '.join(missing)}")
    if ACCUMULATOR not in parameters or tensors[ACCUMULATOR].rank < 2 or not tensors[ACCUMULATOR].view.size:
        raise LayoutError(f"an epilogue needs a parameter {ACCUMULATOR} that has rows and columns")

    recorder = Recorder(np.dtype(element_compute))
    arguments = {name: tensors.pop(name) for name in parameters}
    returned = fn(**{name: recorder.record(LoadNode(name, copy(tensor))) for name, tensor in arguments.items()})
    results = {}
    for name, value in _named(fn, returned).items():
        symbol = recorder.symbol(value)
        if name in arguments:
            raise LayoutError(f"{name} is both a parameter and a result: give the result another name")
        results[name] = tensors.pop(name, Tensor(symbol.node.element, symbol.shape))
        if _squeezed(results[name].shape) != _squeezed(symbol.shape):
            raise LayoutError(f"{name} has shape {symbol.shape}, but its example has {results[name].shape}")
        recorder.record(StoreNode(name, copy(results[name])), symbol)
    if tensors:
        raise LayoutError(f"the example {', '.join(tensors)} is neither a parameter nor a result")
    return Epilogue(tuple(recorder.nodes), arguments, results)


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _named(fn: Callable[..., Returned], returned: Returned) -> Mapping[str, Symbol]:
    if isinstance(returned, Mapping):
        return returned
    if not isinstance(returned, tuple):
        return {"D": returned}
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(fn))).body[0]
    except (OSError, SyntaxError, TypeError):
        definition = None
    match definition:
        case ast.FunctionDef(body=[*_, ast.Return(value=ast.Tuple(elts=items)) as last]):
            names = {item.id: None for item in items if isinstance(item, ast.Name)}
            returns = [node for node in ast.walk(definition) if isinstance(node, ast.Return)]
            if len(names) == len(items) and returns == [last]:
                return dict(zip(names, returned, strict=True))
    raise LayoutError("the results have no names: return a dict, or end a function in a file with `return D, F`")
