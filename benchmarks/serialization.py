"""exir-schema beside ExecuTorch's serializer, in CPU time: python benchmarks/serialization.py"""

import resource
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import exir_schema as ex

MIB = 2**20


def chain_of_additions(instructions: int, weights: int, weight_bytes: int) -> ex.Program:
    """Each instruction adds one of the weights, all different, into a tensor of its own."""
    plan = ex.ExecutionPlan("forward", ex.ContainerMetadata("", ""), chains=[ex.Chain()])
    plan.operators = [ex.Operator("aten::add", "out")]
    program = ex.Program(execution_plan=[plan])

    def add(value: ex.KernelTypes) -> int:
        plan.values.append(ex.EValue(value))
        return len(plan.values) - 1

    def tensor(place: ex.AllocationDetails | None) -> ex.Tensor:
        return ex.Tensor.contiguous(ex.ScalarType.INT, [weight_bytes // 4], place)

    for index in range(weights):
        add(weight := tensor(None))
        program.set_tensor_data(weight, (index + 1).to_bytes(4) * (weight_bytes // 4))
    one, last = add(ex.Int(1)), add(tensor(ex.AllocationDetails(1)))
    plan.inputs = [last]
    for index in range(instructions):
        result = add(tensor(ex.AllocationDetails.at(1, (index + 1) * weight_bytes)))
        plan.chains[0].instructions.append(
            ex.Instruction(ex.KernelCall(0, [last, index % weights, one, result, result]))
        )
        last = result
    plan.outputs, plan.non_const_buffer_sizes = [last], [0, (instructions + 1) * weight_bytes]
    return program


def milliseconds(action: Callable[[], object]) -> float:
    return 1000 * min(timeit.repeat(action, timer=time.process_time, repeat=3, number=1))


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def large_files(path: Path) -> None:
    """Runs before ExecuTorch is imported, while the process's peak memory is the weights'."""
    print("| Weights | Extra memory to write, MiB | Open, ms |\n|---|---|---|")
    for total in (1, 1024):
        program = chain_of_additions(256, 256, total * MIB // 256)
        before = peak_mib()
        ex.write_program(program, path)
        print(f"| {total} MiB | {peak_mib() - before:.1f} | {milliseconds(lambda: ex.read_program(path)):.1f} |")


def compare(name: str, program: ex.Program, path: Path) -> None:
    from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary

    def peer_write() -> None:
        with path.open("wb") as file:
            serialize_pte_binary(theirs, constant_tensor_alignment=16).write_to_file(file)

    ex.write_program(program, path)
    theirs = deserialize_pte_binary(path.read_bytes())
    write = milliseconds(lambda: ex.write_program(program, path)), milliseconds(peer_write)
    read = milliseconds(lambda: ex.read_program(path)), milliseconds(lambda: deserialize_pte_binary(path.read_bytes()))
    cells = (f"{ours:.1f} | {peer:.1f} | {ours / peer:.2f}" for ours, peer in (read, write))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pte")
        large_files(path)
        print("\n| Program | Read, ms | ExecuTorch | Ratio | Verify and write, ms | ExecuTorch | Ratio |")
        print("|---" * 7 + "|")
        compare("10 instructions", chain_of_additions(10, 4, 64), path)
        compare("1,000 instructions", chain_of_additions(1000, 100, 64), path)
        compare("10,000 instructions", chain_of_additions(10_000, 1000, 64), path)
        compare("256 instructions, 128 MiB", chain_of_additions(256, 256, MIB // 2), path)


if __name__ == "__main__":
    main()
