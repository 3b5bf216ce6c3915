"""The calls of the self-test, with the results that the TOSA graphs give for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from exir_schema import ExecutionPlan, KernelCall
from exir_schema import Tensor as PlannedTensor
from tosac.build.arrays import dtype_name, to_array
from tosac.errors import TosacError
from tosac.pipeline import Outcome
from tosac.runtime import host_runners

_TOLERANCE = 0.02  # of an output's largest value
# These only move or choose floats, or round them as IEEE 754 prescribes, so that every CPU gives the same bits.
_EXACT = """
    _to_copy abs amax amin as_strided_copy cat ceil clamp constant_pad_nd copy_ cummin dequantize_per_tensor
    diagonal_copy et_view expand_copy flip floor gather index index_put index_put_ index_select masked_scatter max
    max_pool2d_with_indices maximum min minimum mul neg permute_copy round scatter sign slice_copy slice_scatter topk
    trunc unfold_copy upsample_nearest2d view_as_real_copy where
"""


@dataclass(frozen=True)
class Expected:
    """`tolerance` is in the output's own units."""

    data: bytes
    tolerance: float


@dataclass(frozen=True)
class SampleCall:
    method: int
    inputs: list[bytes]
    outputs: list[Expected]


def sample_calls(outcomes: Sequence[Outcome]) -> Iterator[SampleCall]:
    """One call of each method from the initial state, and a second round if there is state for it to read."""
    program = outcomes[0].program
    if any(str(op).startswith("aten::rand") for plan in program.execution_plan for op in plan.operators):
        raise TosacError("The model draws random numbers, so firmware could not test itself. Pass them as an input.")
    if lacking := [outcome.method for outcome in outcomes if not outcome.samples]:
        raise TosacError(f"The self-test needs a sample for {lacking[0]}. Compile with calibration data.")
    is_exact = all(map(_is_exact, program.execution_plan))
    rounds = range(2 if any(outcome.states for outcome in outcomes) else 1)
    calls = [(index, o.samples[turn % len(o.samples)]) for turn in rounds for index, o in enumerate(outcomes)]
    for (index, inputs), results in zip(calls, _results(outcomes, calls), strict=False):
        expected = [Expected(_bytes(result), 0.0 if is_exact else _tolerance(result)) for result in results]
        yield SampleCall(index, list(map(_bytes, inputs)), expected)


def _results(outcomes: Sequence[Outcome], calls: Sequence[tuple[int, Sequence[Tensor]]]) -> Iterator[list[Tensor]]:
    """Ends early at a call that the state before it does not allow, as when a cache is full."""
    runners = host_runners(outcomes[0].program, {o.method: [p.graph for p in o.partitions] for o in outcomes})
    for number, (index, inputs) in enumerate(calls):
        try:
            yield runners[outcomes[index].method].run(inputs)
        except TosacError:
            if not number:
                raise
            return


def _is_exact(plan: ExecutionPlan) -> bool:
    for call in plan.calls():
        if isinstance(call, KernelCall) and plan.operators[call.op_index].name.split("::")[1] not in _EXACT.split():
            # Each kernel's last result stands just before its return value.
            result = plan.values[call.args[-2]].val
            if isinstance(result, PlannedTensor) and result.scalar_type.dtype_name.startswith(("float", "complex")):
                return False
    return True


def _tolerance(result: Tensor) -> float:
    """A last bit that differs in a float can move a value after it by a step. Indices and flags must be the same."""
    if result.is_floating_point() or result.is_complex():
        return _TOLERANCE * float(result.abs().nan_to_num(0, 0, 0).max()) if result.numel() else 0.0
    is_quantized = dtype_name(result.dtype) in ("int8", "uint8", "int16")
    return _TOLERANCE * 256 ** result.element_size() / 2 if is_quantized else 0.0


def _bytes(tensor: Tensor) -> bytes:
    return to_array(tensor.contiguous()).tobytes()
