"""The accuracy and size of VGF programs in each float format, and the size of the peer's."""

import argparse
import copy

import tasks_text
import tasks_vision
import torch

import tosac

TASKS = {task.__name__: task for task in (tasks_vision.digits, tasks_text.minilm)}
FORMATS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
SAMPLES = 4


def peer_size(task, dtype):
    """The peer has no option for the format, so it gets the model in that type."""
    from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower

    inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in task.calibration[0])
    edge = to_edge_transform_and_lower(
        torch.export.export(copy.deepcopy(task.model).to(dtype), inputs),
        partitioner=[VgfPartitioner(VgfCompileSpec("TOSA-1.0+FP+bf16"))],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return len(edge.to_executorch().buffer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--ours-only", action="store_true")
    arguments = parser.parse_args()

    for name in arguments.tasks:
        task = TASKS[name]()
        exported = torch.export.export(task.model, task.calibration[0])
        samples, unseen = task.calibration[:SAMPLES], task.calibration[SAMPLES:][:SAMPLES]
        print(f"{task.title}\n| Format | Task | SQNR | Bytes | The peer's bytes |\n|---|--:|--:|--:|--:|")
        for form, dtype in FORMATS.items():
            short = {} if form == "fp32" else {"precision": form, "calibration": samples}
            ours = tosac.compile(exported, target="vgf", evaluation=unseen, **short)
            cells = [form, task.score(ours.run), f"{ours.report.sqnr_db:.1f} dB", f"{ours.report.memory.flash:,}"]
            cells.append("not run" if arguments.ours_only or not short else f"{peer_size(task, dtype):,}")
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
