"""Each known fault of Vela's: that it is still there, and that the compiler steers around it."""

import numpy as np
import pytest

from ethosu_backend import VELA_FAULTS, EthosUBackend
from ethosu_backend.vela import run_vela
from ethosu_backend.verification import payload_fault, port_mismatch
from tosa_opt import NO_LIMITS, BackendRejected, samples_for
from tosa_spec import Interpreter, Op, verify, write_graph

U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"
AVOIDED = [fault for fault in VELA_FAULTS if fault.avoid]
LAST_BIT_MAY_CHANGE = ("mul_double_rounding", "weight_cache_bias")


def named(fault):
    return fault.name


def struck(fault):
    """One size of each family that it strikes."""
    return [EthosUBackend(npu) for npu in (U55, U65, U85, "ethos-u55-64") if fault.strikes(npu)]


def samples_of(graph):
    """An int32 input gets values of its own, since verification would give it only zeros and ones."""
    rng = np.random.default_rng(0)
    usual = [rng.integers(-40_000, 40_000, x.shape).astype(x.dtype.numpy) for x in graph.inputs]
    has_indices = any(operator.op is Op.GATHER for operator in graph.operators)
    return samples_for(graph, [array % 3 if has_indices else array for array in usual])


def what_is_wrong(graph, target):
    try:
        output = run_vela(write_graph(graph), target.config, NO_LIMITS)
    except BackendRejected as error:
        return str(error) if "logged" in str(error) else None
    payload, estimate = output.payload, output.estimate
    return port_mismatch(graph, payload) or payload_fault(graph, payload, estimate.fast_scratch, samples_of(graph))


@pytest.mark.parametrize("fault", VELA_FAULTS, ids=named)
def test_vela_still_has_the_fault(fault):
    is_there = any(what_is_wrong(fault.example(), target) for target in struck(fault))
    assert is_there, f"Vela is mended: remove {fault.name}, and its workaround if no other fault needs that"


@pytest.mark.parametrize("fault", AVOIDED, ids=named)
def test_the_workaround_keeps_the_results_and_vela_gets_them_right(fault):
    original, checked = fault.example(), 0
    for target in struck(fault):
        target.rewrite(graph := fault.example(), exact=False)
        for sample in samples_of(original):
            for before, after in zip(Interpreter(original).run(sample), Interpreter(graph).run(sample), strict=True):
                assert np.abs(before.astype(np.int64) - after).max() <= (fault.name in LAST_BIT_MAY_CHANGE)
        if not verify(graph, target.device.spec):
            target.emit(graph)
            assert what_is_wrong(graph, target) is None
            checked += 1
    assert checked


def test_a_fault_with_no_workaround_is_repaired():
    (graph,) = (fault.example() for fault in VELA_FAULTS if not fault.avoid)
    assert "without waiting" in EthosUBackend(U55).compile(graph).repairs[0].reason


def test_an_error_that_vela_only_logs_is_an_error():
    (graph,) = (fault.example() for fault in VELA_FAULTS if fault.name == "table_without_room")
    with pytest.raises(BackendRejected, match="Vela logged an error"):
        EthosUBackend("ethos-u55-32").emit(graph)
