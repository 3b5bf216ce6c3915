"""Values on the CPU's side of a delegate, and the calls that convert them."""

from dataclasses import dataclass

import torch
from torch.fx import Node

from arm_passes.host.calls import dequantize_per_tensor, quantize_per_tensor
from arm_passes.ir.encoding import Encoding
from arm_passes.ir.graph import add_call
from arm_passes.ir.nodes import aten, dtype_of, is_tensor

_UNSIGNED_OFFSET = 128


@dataclass(frozen=True)
class Format:
    """How a value is held in memory: its element type, and its encoding if it stands for floats."""

    dtype: torch.dtype
    encoding: Encoding | None = None

    @staticmethod
    def of(encoding: Encoding, unsigned: bool = False) -> "Format":
        return Format(torch.uint8 if unsigned else encoding.torch_dtype, encoding)

    @property
    def zero_point(self) -> int:
        assert self.encoding is not None
        return self.encoding.zero_point + (_UNSIGNED_OFFSET if self.dtype == torch.uint8 else 0)

    @property
    def parameters(self) -> tuple[float, int, int, int, torch.dtype]:
        """The last arguments of the quantize and dequantize kernels."""
        assert self.encoding is not None
        limits = torch.iinfo(self.dtype)
        return self.encoding.scale, self.zero_point, limits.min, limits.max, self.dtype

    def store(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.encoding is None else quantize_per_tensor(tensor, *self.parameters)

    def load(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.encoding is None else dequantize_per_tensor(tensor, *self.parameters)


class Holdings:
    """For each value of the source graph, the nodes of the lowered graph that hold it. The first is the original."""

    def __init__(self) -> None:
        self._held: dict[Node, dict[Format, Node]] = {}

    def __contains__(self, source: Node) -> bool:
        return source in self._held

    def add(self, source: Node, fmt: Format, holder: Node) -> None:
        self._held.setdefault(source, {})[fmt] = holder

    def first(self, source: Node) -> Format:
        return next(iter(self._held[source]))

    def native(self, source: Node) -> Node:
        """The value as the model has it."""
        return self.get(source, native_format(source))

    def get(self, source: Node, fmt: Format, reader: Node | None = None) -> Node:
        """The value in that format. An input has no line of its own, so its conversion counts as the `reader`'s."""
        held = self._held[source]
        if fmt not in held:
            held[fmt] = self._convert(source, fmt, reader if reader and source.op == "placeholder" else source)
        return held[fmt]

    def _convert(self, source: Node, fmt: Format, like: Node) -> Node:
        first, holder = next(iter(self._held[source].items()))
        if fmt.encoding is not None:
            return add_call(holder.graph, quantize_per_tensor, self.native(source), *fmt.parameters, like=like)
        if first.encoding is not None:
            return add_call(holder.graph, dequantize_per_tensor, holder, *first.parameters, like=like)
        return add_call(holder.graph, aten._to_copy.default, holder, like=like, dtype=fmt.dtype)


def native_format(node: Node) -> Format:
    """Bodies and lists of results have no element type, and are never converted."""
    return Format(dtype_of(node) if is_tensor(node) else torch.bits8)
