"""The search compiles again only what a candidate changes."""

import torch
from torch import nn

import tosac
from tosa_opt import NO_LIMITS, BackendRejected, TosaBackend
from tosa_spec import Op, TosaSpecification
from tosac_tests.judging import net, on_cpu


class Counting(TosaBackend):
    """Keeps the file of each graph that it is asked to compile."""

    def __init__(self, rejected=None):
        super().__init__(TosaSpecification.create_from_string("TOSA-1.0+INT+int16"))
        self.rejected, self.emitted = rejected, []

    def emit(self, graph, budget=NO_LIMITS):
        partition = super().emit(graph, budget)
        self.emitted.append(partition.tosa)
        if culprit := next((each for each in graph.operators if each.op is self.rejected), None):
            raise BackendRejected("it is not wanted", culprit)
        return partition


def test_widening_leaves_an_exact_method_alone():
    torch.manual_seed(0)
    samples, backend = [(torch.randint(99, (8,), dtype=torch.int32), torch.rand(8, 16)) for _ in range(16)], Counting()
    methods = {"count": (net(lambda m, n: n * n + 1), samples[0][:1]), "predict": (nn.Linear(16, 16), samples[0][1:])}
    calls = [call for n, x in samples for call in (("count", (n,)), ("predict", (x,)))]
    exact, wide = tosac.compile(methods, None, backend, calls, min_sqnr_db=55).partitions
    assert len(backend.emitted) == 3  # the other is the layer at 8 bits
    assert backend.emitted.count(exact.tosa) == backend.emitted.count(wide.tosa) == 1


def test_a_rejection_leaves_the_other_delegates_alone():
    torch.manual_seed(0)
    model = net(lambda m, x: m.b(m.a(x).topk(16).values).tanh(), a=nn.Linear(16, 16), b=nn.Linear(16, 16))
    samples, backend = torch.rand(16, 8, 16), Counting(rejected=Op.TABLE)
    compiled = tosac.compile(model, (samples[0],), backend, samples, "int8")
    assert "it is not wanted" in on_cpu(compiled)["tanh"]
    assert len(backend.emitted) == 3
    assert [backend.emitted.count(each.tosa) for each in compiled.partitions] == [1, 1]
