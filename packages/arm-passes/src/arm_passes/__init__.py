"""From ATen to TOSA: passes, quantization, partitioning and lowering."""

from arm_passes.accuracy.layers import LayerError, layer_errors
from arm_passes.accuracy.sqnr import measure_sqnr
from arm_passes.accuracy.widening import widen_until
from arm_passes.canonical import canonicalize, is_prequantized
from arm_passes.canonical.arguments import model_arguments, model_inputs
from arm_passes.canonical.axes import dynamic_axes
from arm_passes.canonical.buffers import shared_buffers
from arm_passes.canonical.formulas import formula_of
from arm_passes.canonical.operators.recurrent import check_unrolling
from arm_passes.canonical.sizes import input_shapes
from arm_passes.canonical.suppression import nms
from arm_passes.common_layers import CommonLayers, quantize_alike
from arm_passes.errors import ArmPassError
from arm_passes.forms.state import arrange_states
from arm_passes.host import legalize_for_host
from arm_passes.ir.axes import DynamicAxes
from arm_passes.ir.convention import CallingConvention
from arm_passes.ir.encoding import Encoding, Role
from arm_passes.ir.formulas import Formula, Operation, combined, worked_out
from arm_passes.ir.merging import merge_overlapping
from arm_passes.ir.nodes import origin_of, sites_of
from arm_passes.ir.origin import CallSite, Origin, SourceLine
from arm_passes.ir.padding import Count, Padding
from arm_passes.ir.products import products_in
from arm_passes.ir.program import Program
from arm_passes.ir.spectra import uses_fft
from arm_passes.lowering.context import Lowering, Rule
from arm_passes.lowering.operands import Quantized, Refused
from arm_passes.lowering.rule import rule
from arm_passes.lowering.strategy import Strategy
from arm_passes.masking import PaddedExport, padded_exports
from arm_passes.methods import MethodPort, calibrate_together, overrides_for, settle_interfaces
from arm_passes.partition.assembly import LoweredProgram, NodePlacement, on_host
from arm_passes.partition.boundary import Format
from arm_passes.partition.refusals import Rejection
from arm_passes.passes.base import ArmOpTargetedPass, ArmPass, NodeMetadata, PassResult, TosaSpecialDtype
from arm_passes.passes.channels_last import use_channels_last_io
from arm_passes.passes.float32_ports import use_float32_ports
from arm_passes.passes.integer_ports import PortScale
from arm_passes.passes.manager import ArmPassManager
from arm_passes.passes.pixels import PIXELS, Normalization, normalize_input
from arm_passes.prepared import PreparedProgram
from arm_passes.quantize.coarsening import WeightSteps
from arm_passes.quantize.config import Interface, QuantizationConfig
from arm_passes.quantize.float_formats import FLOAT_FORMATS, SHORT_FLOATS, has_short_float
from arm_passes.quantize.short_floats import FloatConfig, short_floats_in
from arm_passes.rules.external import external_rule

__all__ = ["ArmPassError", "Origin", "Program", "origin_of"]
__all__ += ["CallSite", "SourceLine", "sites_of"]
__all__ += ["FLOAT_FORMATS", "SHORT_FLOATS", "FloatConfig", "has_short_float", "short_floats_in"]
__all__ += ["canonicalize", "input_shapes", "is_prequantized", "nms", "use_channels_last_io", "uses_fft"]
__all__ += ["Format", "LoweredProgram", "NodePlacement", "PreparedProgram", "QuantizationConfig", "Strategy", "on_host"]
__all__ += ["LayerError", "WeightSteps", "layer_errors", "measure_sqnr", "widen_until"]
__all__ += ["Rejection", "legalize_for_host"]
__all__ += ["PIXELS", "CommonLayers", "Normalization", "arrange_states", "normalize_input"]
__all__ += ["Interface", "MethodPort", "calibrate_together", "overrides_for", "settle_interfaces", "shared_buffers"]
__all__ += ["merge_overlapping", "model_arguments", "model_inputs", "products_in", "quantize_alike"]
__all__ += ["ArmOpTargetedPass", "ArmPass", "ArmPassManager", "NodeMetadata", "PassResult", "TosaSpecialDtype"]
__all__ += ["CallingConvention", "PortScale", "check_unrolling", "use_float32_ports"]
__all__ += ["Encoding", "Lowering", "Quantized", "Refused", "Role", "Rule", "external_rule", "rule"]
__all__ += ["DynamicAxes", "Formula", "Operation", "dynamic_axes", "formula_of", "worked_out"]
__all__ += ["Count", "PaddedExport", "Padding", "combined", "padded_exports"]
