"""Where the command streams of Vela 5.2 do not compute their TOSA graph. Each was found by executing a stream."""

from dataclasses import dataclass
from importlib.resources import files

from ethosu_backend.rewrites import forms, workarounds
from ethosu_backend.rewrites.workarounds import Workaround, everywhere
from tosa_opt.editor import Editor
from tosa_spec import Graph, parse_graph

_ALL = ("ethos-u55", "ethos-u65", "ethos-u85")
_U55, _U85 = _ALL[:2], _ALL[2:]
_SMALLEST = ("ethos-u55-32", "ethos-u55-64")


@dataclass(frozen=True)
class VelaFault:
    """A known way in which Vela miscompiles a graph, with its workaround.

    `npus` are the beginnings of Vela's names for the configurations that it strikes.
    One with no workaround depends on where Vela puts the tensors, and is left to verification and repair.
    """

    name: str
    npus: tuple[str, ...]
    summary: str
    avoid: Workaround | None

    def strikes(self, npu: str) -> bool:
        """Whether it occurs on `npu`: a configuration such as `ethos-u55-128`, or the beginning of several."""
        return any(npu.startswith(name) or name.startswith(npu) for name in self.npus)

    def example(self) -> Graph:
        """A smallest graph that shows it."""
        return parse_graph((files(__package__) / "examples" / f"{self.name}.txt").read_text(encoding="utf-8"))


_unsigned_by_table = everywhere(forms.unsigned_by_table)

# The workarounds run in this order: first those that add operators, which the later ones may have to protect.
VELA_FAULTS = (
    VelaFault(
        "unsigned_after_transpose",
        _U85,
        "A transpose is fused with the unsigned RESCALE before it, and its signed type wins.",
        _unsigned_by_table,
    ),
    VelaFault(
        "unsigned_zero_point_128",
        _ALL,
        "A RESCALE from int8 to uint8 is taken for a widening, and clamped to the range from 0 to 127.",
        _unsigned_by_table,
    ),
    VelaFault(
        "unsigned_before_reshape",
        _ALL,
        "An unsigned RESCALE before a RESHAPE writes in the new shape, but reads in the old one.",
        _unsigned_by_table,
    ),
    VelaFault(
        "unsigned_after_slice",
        _ALL,
        "A RESCALE from uint8 loses the SLICE before it.",
        _unsigned_by_table,
    ),
    VelaFault(
        "mul_double_rounding",
        _ALL,
        "A MUL with a shift above 31 rounds twice.",
        everywhere(forms.shift_operand_first),
    ),
    VelaFault(
        "shift_rounds",
        _U55,
        "ARITHMETIC_RIGHT_SHIFT always rounds to the nearest.",
        everywhere(forms.floor_by_rounding),
    ),
    VelaFault(
        "narrowing_cast_saturates",
        _U55,
        "A narrowing CAST saturates, where it should keep the low bits.",
        everywhere(forms.wrap_by_arithmetic),
    ),
    VelaFault(
        "wide_reverse",
        _U55,
        "An int32 REVERSE becomes a pool, which takes at most 16 bits.",
        everywhere(forms.reverse_by_slices),
    ),
    VelaFault(
        "single_gather_unawaited",
        _U85,
        "A GATHER of one index is taken to read only the first row, so kernels overwrite the others too early.",
        everywhere(forms.gather_twice),
    ),
    VelaFault(
        "indices_unawaited",
        _U85,
        "A GATHER or SCATTER is taken to read one byte of each index, so kernels overwrite the rest too early.",
        workarounds.await_indexed_copies,
    ),
    VelaFault(
        "window_in_padding",
        _ALL,
        "A window that is split for its stride or dilation gets parts that read nothing but padding.",
        workarounds.pad_split_windows,
    ),
    VelaFault(
        "brick_overrun",
        _ALL,
        "A tensor is sized for its last reshape, but written in bricks of another shape.",
        workarounds.keep_stored_shapes_true,
    ),
    VelaFault(
        "bool_output_reused",
        _U85,
        "A bool output is converted from -1 to 1, and the graph's other readers get the converted value.",
        workarounds.copy_shared_bool_outputs,
    ),
    VelaFault(
        "transposed_output_dropped",
        _ALL,
        "Two transposes are merged although an output stands between or before them, which then has no port.",
        workarounds.keep_transposed_outputs,
    ),
    VelaFault(
        "select_takes_stored_shape",
        _U85,
        "A SELECT reads an operand in the shape that another reader's RESHAPE gives it.",
        workarounds.unshare_rewritten_operands,
    ),
    VelaFault(
        "minimum_takes_stored_shape",
        _U55,
        "A REDUCE_MIN writes its result in the shape of the RESHAPE after it.",
        workarounds.unshare_minima,
    ),
    VelaFault(
        "add_scale_mode",
        _U55,
        "An ADD or SUB with two unequal 16-bit factors is emitted in a mode where one factor is fixed.",
        workarounds.keep_operand_factors_apart,
    ),
    VelaFault(
        "wrapped_result_clamped",
        _U85,
        "A narrowing CAST or a logical shift is fused with what follows, and either its wrapping or that is lost.",
        workarounds.store_wrapped_results,
    ),
    VelaFault(
        "narrow_bit_count",
        _U85,
        "A widening RESCALE is fused into a CLZ or a logical shift, which then sees the narrow type.",
        workarounds.widen_before_counting_bits,
    ),
    VelaFault(
        "resize_of_widening",
        _U55,
        "A widening RESCALE on either side is fused into a RESIZE, whose result then gets too little memory.",
        workarounds.keep_widenings_from_resizes,
    ),
    VelaFault(
        "reduction_drops_slice",
        _ALL,
        "A reduction that Vela reshapes loses the SLICE before it, or its place in the CONCAT after it.",
        workarounds.shield_reductions,
    ),
    VelaFault(
        "chain_drops_offset",
        _U85,
        "A unary operator at the end of a chain loses its place in the CONCAT or PAD after it.",
        workarounds.shield_unary_results,
    ),
    VelaFault(
        "product_drops_slice",
        _U55,
        "A MATMUL loses a SLICE of its first operand, unless that is one whole matrix.",
        workarounds.shield_products_from_slices,
    ),
    VelaFault(
        "slice_drops_padding",
        _ALL,
        "A window that is split, as for a batch, loses its top and left padding after a SLICE.",
        workarounds.shield_split_windows,
    ),
    VelaFault(
        "multiplier_drops_offset",
        _ALL,
        "A depthwise convolution with a channel multiplier loses its place in the CONCAT or PAD after it.",
        workarounds.shield_multiplied_channels,
    ),
    VelaFault(
        "pad_erases_zero_point",
        _ALL,
        "A PAD whose fill is 0 is folded into a convolution, and takes that one's zero point with it.",
        workarounds.keep_pads,
    ),
    VelaFault(
        "copied_rescale_forgets_shape",
        _ALL,
        "A RESCALE is copied for each of several readers, and the copies mix up the shapes of a RESHAPE between.",
        workarounds.keep_rescales_single,
    ),
    VelaFault(
        "rescale_between_joins",
        _ALL,
        "A RESCALE is copied for each part of the CONCAT before it, and loses its place in the CONCAT after it.",
        workarounds.shield_rescales_between_joins,
    ),
    VelaFault(
        "widening_clamped",
        _ALL,
        "A RESCALE that widens and magnifies is fused into its producer, but clamped to the narrow type.",
        workarounds.shield_widenings,
    ),
    VelaFault(
        "widening_through_concat",
        _U85,
        "The same happens to the producers of a CONCAT's parts.",
        workarounds.shield_widenings,
    ),
    VelaFault(
        "slice_lost",
        _U55,
        "A RESCALE to or from int32 loses the SLICE before it, or its place in the CONCAT or PAD after it.",
        workarounds.shield_rescales_from_slices,
    ),
    VelaFault(
        "concat_offset_lost",
        _U55,
        "After a CONCAT, a RESCALE to or from int32 writes every part at offset 0.",
        workarounds.shield_rescales_from_joins,
    ),
    VelaFault(
        "second_activation_dropped",
        _U85,
        "Activations on both sides of a TRANSPOSE or REVERSE are packed into one operation, which has only one.",
        workarounds.keep_activations_apart,
    ),
    VelaFault(
        "chained_tables",
        _U85,
        "Two tables of one chain are loaded before it starts, and a 16-bit one overwrites the other.",
        workarounds.break_chains_of_tables,
    ),
    VelaFault(
        "table_without_room",
        _SMALLEST,
        "A TABLE that is fused into a transpose or a split convolution is loaded past the end of the NPU's RAM.",
        workarounds.give_tables_room,
    ),
    VelaFault(
        "table_not_reloaded",
        _SMALLEST,
        "A table is not loaded again after a transpose or a product, whose accumulators have overwritten it.",
        workarounds.reload_tables,
    ),
    VelaFault(
        "weight_cache_bias",
        _ALL,
        "A convolution gets the bias of an earlier one that has the same weights and scales.",
        workarounds.tell_convolutions_apart,
    ),
    VelaFault(
        "second_image_unawaited",
        _ALL,
        "An operation on the second image of two is taken to touch no memory, so a DMA does not wait for it.",
        None,
    ),
)
_INEXACT = ("mul_double_rounding", "weight_cache_bias")


def avoid_faults(graph: Graph, npu: str, exactly: bool = False) -> None:
    """Applies that NPU's workarounds in place. `exactly` leaves out those that can change a result's last bit."""
    faults = [fault for fault in VELA_FAULTS if fault.strikes(npu) and not (exactly and fault.name in _INEXACT)]
    for body in graph.nested():
        editor = Editor(body)
        for avoid in dict.fromkeys(fault.avoid for fault in faults if fault.avoid):
            avoid(editor)
            editor.finish()
