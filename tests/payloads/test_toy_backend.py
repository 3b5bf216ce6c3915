"""A back end from outside the packages shares a model with the Ethos-U."""

import numpy as np
import pytest
import torch
from torch import nn

import tosac
from tosa_opt import NO_LIMITS, Backend, Partition
from tosa_spec import Device, Interpreter, Op, TosaSpecification, read_graph, write_graph
from tosac_tests.judging import U55, net, on_cpu, run_both, scores

KERNELS = {Op.GREATER: np.greater, Op.SELECT: np.where, Op.MAXIMUM: np.maximum}


class Comparator(Device):
    def refusal(self, operator):
        return None if operator.op in (*KERNELS, Op.RESCALE, Op.RESHAPE) else "the toy only compares and selects"


class Toy(Backend):
    """Its payload is the TOSA file backwards."""

    name, delegate = "toy", "ToyBackend"
    device = Comparator(spec=TosaSpecification.create_from_string("TOSA-1.0+INT+int16"))

    def __init__(self, kernels=KERNELS):
        self.kernels = kernels

    def emit(self, graph, budget=NO_LIMITS):
        tosa = write_graph(graph)
        return Partition(tosa, graph, self.payload(tosa, tosa[::-1]))

    def load(self, data, named_data):
        return ToyMachine(read_graph(bytes(data)[::-1]), self.kernels)


class ToyMachine:
    def __init__(self, graph, kernels):
        self.graph, self.kernels = graph, kernels

    def run(self, inputs):
        values = dict(zip(self.graph.inputs, inputs, strict=True))
        for operator in self.graph.operators:
            operands = [value for value in operator.inputs if value.data is None]
            if operator.op in self.kernels:
                results = [self.kernels[operator.op](*(values.get(value, value.data) for value in operator.inputs))]
            else:
                alone = type(self.graph)(operands, operator.outputs, [operator])
                results = Interpreter(alone).run([values[value] for value in operands])
            values |= zip(operator.outputs, results, strict=True)
        return [values[value] for value in self.graph.outputs]


def compiled_for(target):
    """The U55 cannot compare, the toy cannot multiply, and either can select."""
    torch.manual_seed(0)
    layers = {name: nn.Linear(16, 16) for name in "abc"}
    model = net(lambda m, x: m.c(torch.where((a := m.a(x)) > (b := m.b(x)), a, b)), **layers)
    *samples, unseen = torch.rand(17, 8, 16) * 4 - 2
    compiled = tosac.compile(model, (unseen,), target, samples)
    assert compiled.report.verified and min(scores(model(unseen), run_both(compiled, unseen))) > 30
    return compiled


@pytest.mark.parametrize(("target", "selects"), [([U55, Toy()], False), ([Toy(), U55], True)], ids=["after", "before"])
def test_each_operator_goes_to_the_first_back_end_that_takes_it(target, selects):
    compiled = compiled_for(target)
    assert [each.backend for each in compiled.report.delegates] == ["EthosUBackend", "ToyBackend", "EthosUBackend"]
    assert on_cpu(compiled) == {} and "gt" in on_cpu(compiled_for(U55))
    taken = {operator.op for operator in compiled.partitions[1].graph.operators}
    assert Op.GREATER in taken and (Op.SELECT in taken) == selects


def test_an_operator_that_it_gets_wrong_is_found_and_taken_from_it():
    reasons = on_cpu(compiled_for([U55, Toy(KERNELS | {Op.GREATER: np.less})]))
    assert "The program of toy gets" in reasons["gt"] and "cannot compute truth values" in reasons["gt"]


@pytest.mark.parametrize("target", [[Toy(), Toy()], ["portable", Toy()]])
def test_a_back_end_that_could_get_nothing_is_an_error(target):
    with pytest.raises(tosac.TosacError, match=r"Drop one|drop it"):
        compiled_for(target)
