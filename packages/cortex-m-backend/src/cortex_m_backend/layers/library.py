"""The operators of tosa-spec's library: top-k, non-maximum suppression, the real FFT, and calls of a user's C."""

import itertools
import math
import operator as op

import numpy as np

from cortex_m_backend.cores import Core, Isa, Mix
from cortex_m_backend.expressions import integer, real
from cortex_m_backend.steps import Step, Unit
from cortex_m_backend.tensors import Tensor, constant_tensor
from tosa_opt import BackendRejected
from tosa_spec import DType, ExternalCall, LibraryOp, NonMaxSuppression, Operator, RealFft, TopK

_COMPARISON = Mix(simple=3, accesses=2, branches=1.5)
_BOX = Mix(simple=14, accesses=9, branches=3)
_PRODUCT = Mix(simple=3, accesses=2.5, products=1, branches=0.1)
_PRODUCT_BY_HALVES = Mix(simple=18, accesses=8, products=4)
_VECTOR_PRODUCT = Mix(simple=1.5, accesses=1, branches=0.1, vectors=4)
_FLOAT_PRODUCT = Mix(simple=1, accesses=2, branches=0.1, floats=2.8)
_LANES, _STAGE_BYTES = 4, 100
_C_TYPES = {
    DType.BOOL: "bool",
    DType.FP32: "float",
    **{t: f"int{t.bits}_t" for t in (DType.INT8, DType.INT16, DType.INT32)},
}


def library_step(unit: Unit, step: Step, operator: Operator, reads: list[Tensor], writes: list[Tensor]) -> Step:
    match found := LibraryOp.of(operator):
        case TopK():
            step.reads["x"], step.writes["out"] = reads[0], writes[0]
            _top_k(unit, step, operator, found)
        case NonMaxSuppression():
            step.reads |= zip(("boxes", "scores", "limits", "classes"), reads, strict=False)
            step.writes["kept"] = writes[0]
            _suppression(unit, step, operator)
        case RealFft():
            step.reads["x"], step.reads["window"], step.writes["out"] = reads[0], reads[1], writes[0]
            _real_fft(unit, step, operator, found)
        case ExternalCall():
            step.reads |= {f"input{number}": each for number, each in enumerate(reads)}
            step.writes |= {f"output{number}": each for number, each in enumerate(writes)}
            _external(unit, step, operator, found)
        case _:
            raise BackendRejected(f"{operator} has no C kernel", operator)
    return step


def fft_product_cycles(core: Core, is_float: bool = False, has_lanes: bool = False) -> float:
    """For each multiplication of a transform, with the work around it."""
    if is_float or has_lanes:
        return core.cycles(_FLOAT_PRODUCT if is_float else _VECTOR_PRODUCT)
    return core.cycles(_PRODUCT_BY_HALVES if core.isa is Isa.THUMB1 else _PRODUCT)


def _top_k(unit: Unit, step: Step, operator: Operator, top: TopK) -> None:
    (x,), count = operator.inputs, operator.outputs[0].shape[1]
    (rows, length), kernel = x.shape, unit.kernel("top_k", dtype=x.dtype, descending=top.descending)
    step.body = f"for (int i = 0; i < {rows}; i++) {kernel}(x + i * {length}, {length}, out + i * {count}, {count});"
    # In a random order, the nth value is among the best so far with a chance of count / n.
    sinkings = count * (1 + math.log(length / count))
    step.cycles = rows * (length + 2.5 * sinkings * count.bit_length()) * unit.core.cycles(_COMPARISON)


def _suppression(unit: Unit, step: Step, operator: Operator) -> None:
    """The estimate is for the worst case, in which no box is dropped."""
    boxes, most = operator.inputs[0], operator.outputs[0].shape[0] - 1
    step.workspace("left", 4 * (length := boxes.shape[0]), DType.INT32)
    sizes = {"length": length, "most": most, "one": NonMaxSuppression.IOU_ONE}
    step.body = unit.render("layers/suppression", dtype=boxes.dtype, has_classes="classes" in step.reads, **sizes)
    step.cycles = length * min(most, length) * unit.core.cycles(_BOX._replace(floats=8 * boxes.dtype.is_float))


def _real_fft(unit: Unit, step: Step, operator: Operator, fft: RealFft) -> None:
    (x, window, twiddles), (_, rows, frames, _) = operator.inputs, operator.outputs[0].shape
    (size,), is_float = window.shape, x.dtype.is_float
    if twiddles.data is None:
        raise BackendRejected(f"{operator} needs constant twiddles", operator)
    step.read(constant_tensor(twiddles.data if is_float else twiddles.data * 2), "turns")
    step.read(constant_tensor(RealFft.order(size).astype(np.int16)), "order")
    has_lanes = unit.core.isa is Isa.HELIUM and not is_float and rows * frames > 1 and unit.room > 0
    lanes, radices = _LANES if has_lanes else 1, RealFft.radices(size) or []
    step.workspace("points", 4 * size * lanes)
    kernel = unit.kernel(
        "real_fft",
        **{"size": size, "rows": rows, "samples": x.shape[1], "frames": frames, "hop": fft.hop, "shift": fft.shift},
        stages=list(zip(radices, itertools.accumulate(radices, op.mul, initial=1), strict=False)),
        radices=radices,
        dtype=x.dtype,
        is_float=is_float,
        has_lanes=has_lanes,
    )
    step.body = f"{kernel}(x, window, turns, order, points, out);"
    stages = [(radix - 1) * (4 + (radix - 1) * (radix % 2)) / radix for radix in radices]  # products for each point
    step.hidden_code = round(sum(stages) * _STAGE_BYTES * (1 if unit.core.isa is Isa.DSP else 2))
    products = size / 2 * (sum(stages) + 4)
    step.cycles = math.ceil(rows * frames / lanes) * products * fft_product_cycles(unit.core, is_float, has_lanes)


def _external(unit: Unit, step: Step, operator: Operator, call: ExternalCall) -> None:
    """Each tensor is a pointer, and then its extents with a zero after them. Nothing is known of its cycles."""
    values = dict(zip((*step.reads, *step.writes), (*operator.inputs, *operator.outputs), strict=True))
    if odd := [value.dtype for value in values.values() if value.dtype not in _C_TYPES]:
        raise BackendRejected(f"A C function cannot take {odd[0]}", operator)
    names, parameters, arguments = iter(values), [], []
    for position, number in enumerate([*call.arguments, *[None] * len(step.writes)]):
        if number is None:
            pointer = f"{'const ' * ((name := next(names)) in step.reads)}{_C_TYPES[values[name].dtype]} *"
            parameters += [f"{pointer}{name}", f"const int32_t *{name}_shape"]
            arguments += [f"({pointer}){name}", f"{name}_shape"]
        else:
            parameters.append(f"{'float' if isinstance(number, float) else 'int32_t'} argument{position}")
            arguments.append((real(number) if isinstance(number, float) else integer(int(number))).text)
    prototype = f"void {call.function}({', '.join(parameters)});"
    if unit.prototypes.setdefault(call.function, prototype) != prototype:
        raise BackendRejected(f"The C function {call.function} is called with two sets of types", operator)
    shapes = {name: value.shape for name, value in values.items()}
    step.body = unit.render("layers/external", function=call.function, shapes=shapes, arguments=arguments)
