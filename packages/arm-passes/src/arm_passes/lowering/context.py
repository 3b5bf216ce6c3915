"""What a rule sees: its operands in the encoding that it asks for, and the encoding planned for its result."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import torch
from torch.fx import Node

from arm_passes.ir.arrays import to_array
from arm_passes.ir.call import Call, Range
from arm_passes.ir.encoding import AS_INFINITE, Encoding, Role
from arm_passes.ir.nodes import (
    Operator,
    data_of,
    dtype_of,
    is_float,
    is_tensor,
    origin_of,
    shape_of,
    source_of,
    target_of,
)
from arm_passes.ir.operators import Cast
from arm_passes.ir.pointwise import Expression
from arm_passes.ir.registry import Registry
from arm_passes.ir.size_env import SizeEnv
from arm_passes.ir.symbols import is_dynamic, surely
from arm_passes.lowering.builder import TosaBuilder
from arm_passes.lowering.fixed_point import requantize
from arm_passes.lowering.int64 import needs_64_bits
from arm_passes.lowering.kernel import scale_channels
from arm_passes.lowering.operands import Operand, Quantized, Refused, stored
from arm_passes.lowering.requirements import Requirement
from arm_passes.lowering.short_floats import SHORT_TYPES
from arm_passes.lowering.strategy import Strategy
from arm_passes.lowering.symbolic import SymbolicBuilder
from arm_passes.quantize.calibration import Probe
from arm_passes.quantize.float_formats import Product, has_short_float
from arm_passes.quantize.plan import Plan
from arm_passes.quantize.ranges import active_span
from arm_passes.quantize.short_floats import FloatPlan
from arm_passes.quantize.weights import channel_filter
from tosa_spec import Device, DType, Op, TosaSpecification, Value

Lower: TypeAlias = Callable[["Lowering", Node], Operand | list[Operand]]

EXTENDED_RULES = Registry[Operand]()
"""How operators that compute give a 32-bit result. Those that only move data need no other rule for that."""

_WIDE_INTEGERS = (torch.int32, torch.int64)
_WORTH_CUTTING = 0.75
_TYPES = {
    torch.float32: DType.FP32,
    torch.bool: DType.BOOL,
    torch.int8: DType.INT8,
    torch.uint8: DType.INT8,
    torch.int16: DType.INT16,
    torch.int32: DType.INT32,
}


@dataclass(frozen=True)
class Rule:
    """Lowers calls of `targets`. Calibration records the range of `probe`, applied to the first operand."""

    targets: tuple[Operator, ...]
    lower: Lower
    role: Role = Role.COMPUTES
    probe: Probe | None = None
    is_builtin: bool = field(default=False, kw_only=True)
    is_required: bool = field(default=False, kw_only=True)
    """Whether nothing else can compute its operators, so that a refusal by every device ends the compile."""


@dataclass(frozen=True)
class Setting:
    """What holds for a whole program while it is lowered for one device. `plan` is None for a float program."""

    device: Device
    rules: Mapping[Operator, Rule]
    plan: Plan | None = None
    strategy: Strategy = field(default_factory=Strategy)
    narrowed: Collection[Node] = ()
    """The int64 values that provably fit in int32, and the indices, which are checked."""
    refusals: Mapping[str, str] = field(default_factory=dict)
    """The nodes that the device must not get, by name, with the reason."""
    may_wrap: Collection[Node] = ()
    """The int32 and int64 values whose arithmetic is not proven to stay in range."""
    ranges: Mapping[Node, Range] = field(default_factory=dict)
    """The proven bounds of integer values."""
    may_alias: Collection[Node] = ()
    """The int64 indices that 32-bit arithmetic could wrap around to a valid position."""
    padded_shapes: Mapping[Node, tuple[int, ...]] = field(default_factory=dict)
    """For a linear layer that is to run on more rows than it has, the shape of that operand."""
    floats: FloatPlan | None = None
    """The calls that compute in 16-bit floats, if any were asked for."""
    env: SizeEnv | None = None
    """That of the program's symbolic sizes, if it has any."""

    @property
    def short_types(self) -> dict[str, DType]:
        """Those of `floats` that the device has, by the node's name."""
        types = self.floats.types.items() if self.floats else ()
        return {node.name: SHORT_TYPES[dtype] for node, dtype in types if has_short_float(self.device.spec, dtype)}

    @property
    def products(self) -> dict[str, Product]:
        """Likewise, the products with operands of 8 bits or fewer."""
        products = self.floats.products.items() if self.floats else ()
        return {node.name: each for node, each in products if each.format.is_in(self.device.spec)}

    def encoding_of(self, node: Node) -> Encoding | None:
        """How a float value enters a TOSA graph from outside."""
        quantizes = self.plan is not None and is_float(node) and self.plan.covers(node)
        return self.plan.encoding(node).per_tensor() if self.plan is not None and quantizes else None

    def dtype_of(self, node: Node) -> DType:
        """The TOSA type of a value that is not quantized."""
        dtype = dtype_of(node)
        if dtype == torch.int64:
            if node in self.narrowed:
                return DType.INT32
            if not self.device.spec.support_extension("int64"):
                raise Refused("TOSA has no int64, and the values are not proven to fit in int32")
            return DType.INT64
        if dtype == torch.bool and not self.device.has_bool:
            return DType.INT8
        if self.floats and dtype in SHORT_TYPES and has_short_float(self.device.spec, dtype):
            return SHORT_TYPES[dtype]
        if dtype not in _TYPES or (dtype == torch.float32 and not self.device.spec.support_float()):
            raise Refused(f"the target has no {str(dtype).removeprefix('torch.')} tensors")
        return _TYPES[dtype]


class Lowering:
    """Lowers nodes, in order, into one TOSA graph. What they use and it has not lowered becomes an input.

    `arrives_as` gives the encoding of an input that is quantized already.
    """

    def __init__(self, setting: Setting, arrives_as: Callable[[Node], Encoding | None] | None = None) -> None:
        self.setting = setting
        self.spec, self.device = setting.device.spec, setting.device
        self.emit = SymbolicBuilder(setting.device, setting.env) if setting.env else TosaBuilder(setting.device)
        self.inputs: dict[Node, Operand] = {}
        self.results: dict[Node, Operand | list[Operand]] = {}
        self.requirements: list[Requirement] = []
        self.quantizing = False
        """Whether the node being lowered computes on quantized values."""
        self.extending = False
        """Whether it does so in 32 bits."""
        self._is_in_64_bits = False
        self._arrives_as = arrives_as or (lambda _: None)
        self._conversions: dict[tuple[Node, Encoding], Quantized] = {}

    @property
    def plan(self) -> Plan:
        assert self.setting.plan is not None
        return self.setting.plan

    @property
    def kernel_bits(self) -> int:
        return kernel_bits_of(self.spec)

    def lower(self, node: Node) -> None:
        """Applies the node's rule, or raises Refused."""
        plan = self.setting.plan
        in_float = None if plan is None else plan.float_reason(node)
        found = self.setting.rules.get(target_of(node))
        if node.name in self.setting.refusals:
            raise Refused(self.setting.refusals[node.name])
        if found is None:
            is_asked = in_float and plan and plan.config.override_of(node) == "float" and not self.spec.support_float()
            raise Refused(in_float if in_float and is_asked else "no lowering rule")
        if in_float is not None and not self.spec.support_float():
            raise Refused(in_float)
        if self.setting.env and is_dynamic(node, node.args) and not self.spec.support_extension("shape"):
            raise Refused("the target has no axes of unknown size")
        if is_tensor(node):
            _refuse_empty(node)
            if not is_float(node):
                self.setting.dtype_of(node)
            if dtype_of(node) == torch.bool and not self.device.has_bool and found.role is not Role.MOVES:
                raise Refused("the NPU cannot compute truth values")
        if node in self.setting.may_alias:
            raise Refused("TOSA has no int64, and this index could wrap around in int32")
        self._is_in_64_bits = self.spec.support_extension("int64") and needs_64_bits(
            node, found.is_builtin, self.setting.narrowed, self.setting.ranges
        )
        if _computes_on_bytes(node):
            raise Refused("TOSA has no unsigned arithmetic")
        self.emit.location, self.emit.origin = node.name, origin_of(node)
        self.quantizing = plan is not None and in_float is None and any(map(is_float, (node, *node.all_input_nodes)))
        self.extending = self.quantizing and node in self.plan.extended and found.is_builtin
        is_positive = self.extending and (node in self.plan.powers.values or node in self.plan.rare)
        extended = EXTENDED_RULES.get(target_of(node)) if is_positive else None
        result = self.results[node] = (extended or found.lower)(self, node)
        if self.setting.env and not isinstance(result, list) and stored(result).shape != shape_of(node):
            raise Refused("its rule does not give the right shape at every size")
        if isinstance(result, Value) and (self._is_in_64_bits or result.dtype is DType.INT64):
            self.results[node] = self.emit.cast(result, self.setting.dtype_of(node))

    def produced(self, node: Node) -> Operand:
        """The operand just as its producer left it."""
        known = self.results.get(node) or self.inputs.get(node)
        if known is None and node.op == "get_attr":
            known = self.operand(node)
        elif known is None:
            known = self.declare_input(node, self._arrives_as(node) or self.setting.encoding_of(node))
        assert not isinstance(known, list)
        return known

    def require(self, node: Node, bounds: Range | None) -> bool:
        """Has the CPU check that an integer operand is within `bounds`, or without them that it is not zero.

        Returns whether the graph may meet other values, since the check can only come after the delegate.
        """
        wanted = Requirement(node, bounds)
        if node in self.setting.ranges and wanted.holds_for(self.setting.ranges[node]):
            return False
        while wanted.node in self.results and (earlier := wanted.before()):
            wanted = earlier
        self.requirements += [wanted] * (wanted not in self.requirements)
        return wanted.node in self.results

    def declare_input(self, node: Node, encoding: Encoding | None) -> Operand:
        _refuse_empty(node)
        dtype = self.setting.dtype_of(node) if encoding is None else encoding.dtype
        value = self.emit.input(node.name, shape_of(node), dtype)
        self.inputs[node] = value if encoding is None else Quantized(value, encoding)
        return self.inputs[node]

    def operand(self, node: Node) -> Operand:
        """Quantized per tensor where the node being lowered computes that way, else plain."""
        if self.quantizing and is_float(node):
            return self.finest(node) if self.extending else self.quantized(node)
        return self.plain(node)

    def finest(self, node: Node) -> Quantized:
        """A float operand with one scale, in 32 bits if it was computed so."""
        x = None if node.op == "get_attr" else self.produced(node)
        return x if isinstance(x, Quantized) and x.encoding.bits == 32 else self.quantized(node)

    def plain(self, node: Node) -> Value:
        """A float, integer or bool operand as such. A call in 64 bits gets every int64 operand in that width."""
        if self._is_in_64_bits and is_tensor(node, torch.int64):
            if node.op == "get_attr":
                return self.emit.const(data_of(node).numpy().copy(), DType.INT64)
            return self.emit.cast(stored(self.produced(node)), DType.INT64)
        if node.op == "get_attr":
            return self.emit.const(to_array(data_of(node)).copy(), self.setting.dtype_of(node))
        if node not in self.results and node not in self.inputs:  # a float that is read as such is never rounded
            self.declare_input(node, self._arrives_as(node))
        if not isinstance(self.produced(node), Quantized):
            return stored(self.produced(node))
        x = self.finest(node)
        steps = self.emit.binary(Op.SUB, self.emit.cast(x.value, DType.FP32), x.encoding.zero_point)
        return self.emit.mul(steps, x.encoding.scale)

    def quantized(self, node: Node, bits: int | None = None) -> Quantized:
        """A float operand with one scale, of the given width or else as it is, but of at most 16 bits."""
        if node.op == "get_attr":
            data = data_of(node).detach().numpy()
            finite = data[np.abs(data) < AS_INFINITE]
            span = float(finite.min(initial=0)), float(finite.max(initial=0))
            return self.convert(node, Encoding.covering(*span, bits or self.kernel_bits))
        x = self.produced(node)
        if not isinstance(x, Quantized) or x.encoding.bits == 32:
            return self.convert(node, self.encoding(node, bits))
        if bits in (None, x.encoding.bits):
            return self.convert(node, x.encoding.per_tensor())
        return self.convert(node, x.encoding.per_tensor().widened() if bits == 16 else self.encoding(node, bits))

    def narrowed_for(self, function: Expression, node: Node, out: Encoding) -> Quantized:
        """A table's operand. If it must be narrowed anyway, that leaves out the ends where the function is flat."""
        x, seen = self.quantized(node, out.bits), self.plan.seen(node)
        if seen is None or self.finest(node).encoding.bits <= out.bits:
            return x
        low, high = active_span(function, seen, out.scale / 2)
        cut = Encoding.covering(max(low, x.encoding.low), min(high, x.encoding.high), out.bits)
        return self.convert(node, cut) if cut.scale < x.encoding.scale * _WORTH_CUTTING else x

    def convert(self, node: Node, encoding: Encoding) -> Quantized:
        """A float operand in exactly that encoding."""
        if node.op == "get_attr":
            steps = encoding.quantize(data_of(node).detach().numpy())
            return Quantized(self.emit.const(steps, encoding.dtype), encoding)
        if (node, encoding) not in self._conversions:
            self._conversions[node, encoding] = self.recode(self.produced(node), encoding)
        return self._conversions[node, encoding]

    def recode(self, x: Operand, encoding: Encoding) -> Quantized:
        emit = self.emit
        if not isinstance(x, Quantized):
            steps = emit.binary(Op.ADD, emit.mul(x, 1 / encoding.scale), encoding.zero_point)
            x = Quantized(emit.cast(steps, encoding.dtype), encoding.per_tensor())
        if x.encoding == encoding or not (x.encoding.factors or encoding.factors):
            return requantize(emit, x, encoding)
        if encoding.bits == 32:
            return requantize(emit, self.recode(x, Encoding.covering(x.encoding.low, x.encoding.high, 16)), encoding)
        if x.encoding.bits == 32:
            x = requantize(emit, x, Encoding.covering(encoding.low, encoding.high, 16))
        axis = encoding.axis if encoding.factors else x.encoding.axis
        channels = x.value.shape[axis]
        kernel = channel_filter(np.ones(channels), np.zeros(channels), x.encoding)
        return scale_channels(emit, x, axis, kernel, encoding)

    def encoding(self, node: Node, bits: int | None = None) -> Encoding:
        """The per-tensor encoding planned for the node's result."""
        return self.plan.encoding(node, bits).per_tensor()


def kernel_bits_of(spec: TosaSpecification) -> int:
    """The widest operands that convolutions and pools take."""
    return 16 if spec.support_extension("int16") else 8


def _refuse_empty(node: Node) -> None:
    if not all(surely(extent > 0) for extent in shape_of(node)):
        raise Refused("TOSA has no empty tensors")


def _computes_on_bytes(node: Node) -> bool:
    """TOSA can move uint8 values as int8, convert them to float, and make them from an integer's lowest bits."""
    has_bytes = any(is_tensor(value, torch.uint8) for value in (node, *node.all_input_nodes))
    converts = node.target in Cast.targets and (is_float(node) or dtype_of(source_of(node)) in _WIDE_INTEGERS)
    return has_bytes and Call.of(node).role is not Role.MOVES and not converts
