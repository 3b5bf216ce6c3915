"""vm-builder beside TVM's builder and machine, and beside ExecuTorch's greedy memory planner.

usage: python benchmarks/vm.py. Times are CPU seconds, the best of three.
"""

import gc
import random
import time
from types import SimpleNamespace

import torch
import tvm.relax
import tvm_ffi
from executorch.exir.memory_planning import greedy
from executorch.exir.tensor import TensorSpec
from torch.fx.passes.shape_prop import ShapeProp
from torchvision import models

from vm_builder import ExecBuilder, TensorType, VirtualMachine, check_plan, plan_memory, to_program

INSTRUCTIONS = 100_000
ROW, FLAG = TensorType((64,), "float32"), TensorType((), "bool")


def seconds(function, *args):
    times = []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        function(*args)
        times.append(time.process_time() - start)
    return min(times)


def chain(builder_type, length, stride=1):
    """With a stride, `get` has to renumber every register."""
    b = builder_type()
    with b.function("main", 1):
        for index in range(0, length * stride, stride):
            b.emit_call("bench.add", [b.r(index), b.imm(1)], b.r(index + stride))
        b.emit_ret(b.r(length * stride))
    return b.get()


def branchy(length):
    """A typed function of about `length` instructions: a kernel, then a branch, over and over."""
    b = ExecBuilder()
    with b.method("forward", [ROW, FLAG]) as (x, flag):
        for _ in range(length // 9):
            outs = b.emit_kernel("aten::neg.out", [x], [ROW])
            (x,) = b.emit_cond(flag, outs.copy, lambda outs=outs: b.emit_kernel("aten::abs.out", outs, [ROW]))
        b.emit_return([x])
    return b.get()


def compare_with_tvm():
    def add(a, b):
        return a + b

    tvm_ffi.register_global_func("bench.add", add)
    ours = VirtualMachine(chain(ExecBuilder, INSTRUCTIONS), registry={"bench.add": add})["main"]
    theirs = tvm.relax.VirtualMachine(chain(tvm.relax.ExecBuilder, INSTRUCTIONS), tvm.cpu())["main"]
    assert ours(0) == theirs(0) == INSTRUCTIONS
    print(f"{INSTRUCTIONS:,} calls{'ours':>15}{'TVM':>9}{'ratio':>8}")
    for name, times in {
        "build and verify": [seconds(chain, each, INSTRUCTIONS) for each in (ExecBuilder, tvm.relax.ExecBuilder)],
        "and renumber": [seconds(chain, each, INSTRUCTIONS, 2) for each in (ExecBuilder, tvm.relax.ExecBuilder)],
        "dispatch": [seconds(each, 0) for each in (ours, theirs)],
    }.items():
        print(f"{name:<20}{times[0]:>8.3f}{times[1]:>9.3f}{times[0] / times[1]:>8.2f}")


def show_growth():
    lengths = (INSTRUCTIONS // 20, INSTRUCTIONS // 2)
    print(f"\n{'instructions':<20}{lengths[0]:>8,}{lengths[1]:>9,}{'ratio':>8}")
    for name, times in {
        "build a chain": [seconds(chain, ExecBuilder, length) for length in lengths],
        "build branches": [seconds(branchy, length) for length in lengths],
        "plan, prove, lower": [seconds(to_program, branchy(length)) for length in lengths],
    }.items():
        print(f"{name:<20}{times[0]:>8.3f}{times[1]:>9.3f}{times[1] / times[0]:>8.1f}")


def traced(model, shape):
    """For each tensor that the model makes, its bytes and the tensors that it is made from."""
    module = torch.fx.symbolic_trace(model.eval())
    ShapeProp(module).propagate(torch.zeros(shape))
    nodes = [
        node for node in module.graph.nodes if node.op != "output" and hasattr(node.meta.get("tensor_meta"), "shape")
    ]
    index = {node: position for position, node in enumerate(nodes)}

    def sources(node):
        return [
            each
            for source in node.all_input_nodes
            for each in ([index[source]] if source in index else sources(source))
        ]

    return [(4 * node.meta["tensor_meta"].shape.numel(), sources(node)) for node in nodes]


def random_graph(seed):
    rng = random.Random(seed)
    return [
        (int(2 ** rng.uniform(6, 16)), [at - 1, max(at - 1 - int(rng.expovariate(0.2)), 0)] if at else [])
        for at in range(150)
    ]


def arenas(graph):
    """Our arena, the greedy planner's for the same sizes and lifetimes, and the peak of live bytes."""
    b, specs = ExecBuilder(), []
    types = [TensorType((size,), "uint8") for size, _ in graph]
    with b.method("forward", types[:1]) as tensors:
        for (_, sources), out in zip(graph[1:], types[1:], strict=True):
            tensors += b.emit_kernel("bench::layer.out", [tensors[source] for source in sources], [out])
        b.emit_return(tensors[-1:])
    executable = b.get()
    plan = plan_memory(executable)
    check_plan(executable, plan)
    for at, (size, sources) in enumerate(graph):
        specs.append(TensorSpec(torch.uint8, torch.Size([size])))
        specs[at].lifetime = [at, at]
        for source in sources:
            specs[source].lifetime[1] = at
    return plan.arena_size, sum(greedy(16, specs, SimpleNamespace(), None).bufsizes), plan.lower_bound


def compare_with_greedy():
    print(f"\n{'arena, KiB':<20}{'ours':>8}{'greedy':>9}{'bound':>8}")
    for name in (
        "resnet18",
        "mobilenet_v2",
        "mobilenet_v3_small",
        "shufflenet_v2_x1_0",
        "squeezenet1_1",
        "densenet121",
    ):
        ours, theirs, bound = arenas(traced(models.get_model(name), (1, 3, 224, 224)))
        print(f"{name:<20}{ours / 1024:>8.0f}{theirs / 1024:>9.0f}{bound / 1024:>8.0f}")
    results = [arenas(random_graph(seed)) for seed in range(100)]
    ours, theirs, bound = (sum(column) / len(results) / 1024 for column in zip(*results, strict=True))
    print(f"{'100 random, mean':<20}{ours:>8.0f}{theirs:>9.0f}{bound:>8.0f}")
    print(f"largest ratio to greedy among them: {max(ours / theirs for ours, theirs, _ in results):.3f}")


if __name__ == "__main__":
    # Otherwise each collection, ours or TVM's, walks the millions of objects that importing torch made.
    gc.freeze()
    compare_with_tvm()
    show_growth()
    compare_with_greedy()
    gc.unfreeze()
