"""Runs a program on the host runner and in the stock runtime, and builds small programs without exporting."""

import operator

import numpy as np
import torch
from torch.utils._pytree import tree_map_only, tree_structure

from arm_passes.canonical.schemas import bind
from arm_passes.host import legalize_for_host
from arm_passes.program import Program, add_call, add_constant, new_module
from exir_schema import read_program, serialize_program
from tosac.build import Body, link_methods
from tosac.runtime import HostRunner

aten = torch.ops.aten


def pte_of(program):
    legalize_for_host(program)
    return serialize_program(link_methods({"forward": Body(program, [])}, {}))


def run_both(stock_runtime, pte, calls):
    """The outputs of each call as tensors, by the name of the runtime that read the file."""
    runner = HostRunner(read_program(pte))
    stock = stock_runtime.run(pte, calls)
    return {
        "host": [runner.run(inputs) for inputs in calls],
        "stock": [[torch.from_numpy(np.asarray(output)) for output in outputs] for outputs in stock],
    }


def program_of(calls):
    """A program that makes each (operator, arguments, keywords) call and returns all results, and its inputs.

    Tensors become inputs, but for a linear layer's weight.
    """
    module = new_module()
    graph, inputs, results = module.graph, [], []
    anonymous = torch.fx.Graph().placeholder("anonymous")

    def add(op, *args, **kwargs):
        node = add_call(graph, op, *args, like=anonymous, **kwargs)
        del node.meta["origin"]
        return node

    def add_input(tensor):
        inputs.append(tensor)
        with graph.inserting_before(next((node for node in graph.nodes if node.op != "placeholder"), graph._root)):
            node = graph.placeholder(f"x{len(inputs)}")
        node.meta["val"] = tensor.to("meta")
        return node

    for op, args, kwargs in calls:
        if op is aten.linear.default:
            args = (args[0], add_constant(graph, args[1]), *args[2:])
        args, kwargs = bind(op, tree_map_only(torch.Tensor, add_input, args), kwargs)
        call = add(op, *args, **kwargs)
        value = call.meta["val"]
        results += [add(operator.getitem, call, i) for i in range(len(value))] if isinstance(value, list) else [call]
    graph.output(results)
    names = [f"x{index}" for index in range(len(inputs))]
    return Program(module, [], names, tree_structure((tuple(inputs), {})), tree_structure([0] * len(results))), inputs
