"""The options that would make a program more accurate, leaving out those that are in use or not available."""

from collections.abc import Iterator
from dataclasses import dataclass

from arm_passes import LoweredProgram, Origin
from arm_passes.accuracy import Widening
from tosa_spec import DType
from tosac.options import Options
from tosac.targets import Target


@dataclass(frozen=True)
class Remedies:
    """With `has_given_scales`, the model's own quantization sets the widths."""

    target: Target
    options: Options
    lowered: LoweredProgram
    has_given_scales: bool
    widening: Widening | None

    def for_rounding(self, culprit: Origin | None) -> list[str]:
        options, found = self.options, []
        if options.weight_bits == 4:
            found.append("use 8-bit weights")
        if options.weight_bits == "auto":
            found.append("allow more flash" if options.max_flash else "raise the accuracy target")
        ports = [*self.lowered.inputs, *self.lowered.outputs]
        narrow = ("int4", "int8") if options.precision != "int8" else ("int4",)
        found += [f"drop the override {key}={to}" for key, to in options.overrides.items() if to in narrow]
        if any(port.encoding and port.encoding.bits == 8 for port in ports) and (
            options.io != "float" or options.ports
        ):
            found.append("use io int16 or float" if self._has_int16 else "use io float")
        found += self._wider_values()
        in_float = "leave the worst layers in float with overrides"
        if culprit:  # A steep function only magnifies the rounding of its operands.
            key = culprit.module or culprit.operator
            in_float = f"leave that layer and those that feed it in float, with overrides such as {key}=float"
        needs_cpu = not options.fallback and not (self.target.spec and self.target.spec.support_float())
        return [*found, f"allow the CPU fall-back and {in_float}" if needs_cpu else in_float]

    def for_output_scale(self, is_integer: bool, is_wide_enough: bool) -> list[str]:
        """`is_wide_enough` says that 16 bits would hold the output."""
        if not is_integer:
            return list(self._wider_values()) if is_wide_enough else []
        return ["use io int16 or float" if is_wide_enough and self._has_int16 else "use io float"]

    @property
    def _has_int16(self) -> bool:
        return self.target.spec is not None and self.target.spec.support_extension("int16")

    def _wider_values(self) -> Iterator[str]:
        graphs = (body for delegate in self.lowered.delegates for body in delegate.graph.nested())
        values = (value for graph in graphs for operator in graph.operators for value in operator.inputs)
        if self.options.precision == "a16w8" or (self.widening and not self.widening.is_met):
            return
        if not any(value.dtype is DType.INT8 and value.data is None for value in values):
            return
        if self.has_given_scales:
            yield "quantize the model with 16-bit activations"
        elif self.options.precision == "auto":
            yield f"raise the accuracy target from {self.options.min_sqnr_db:g} dB"
        else:
            yield f"{'' if self._has_int16 else 'add +int16 to the target and '}use precision a16w8 or auto"
