"""Has outside tools judge the program of each benchmark model, and fails unless they all agree.

Arm's reference model must run each TOSA graph without overflow and give our interpreter's results, and so must
each Ethos-U payload in the simulator. ExecuTorch's reader must parse the file, and its `vela_compile` must make the
same payloads. A compile without verification must give the same file, so nothing may need repair.
"""

import argparse
import contextlib
import io
import itertools
import tempfile
from pathlib import Path

import models
import torch
from executorch.backends.arm.arm_vela import vela_compile
from executorch.exir._serialize._program import deserialize_pte_binary

import tosac
from tosac_tests.judging import U55, U65, U85, checked_by_reference, on_cpu, run_both, scores


def check(name, target, precision, simulator_only):
    model, inputs = models.build(name)
    exported, calibration = torch.export.export(model, inputs), models.samples(name, inputs, 8, seed=1)
    (unseen,) = models.samples(name, inputs, 1, seed=2)
    if simulator_only:
        compiled = tosac.compile(exported, None, target, calibration, precision, accept_loss=True, verify=False)
        with torch.no_grad():
            return min(scores(model(*unseen), run_both(compiled, *unseen))), sorted(on_cpu(compiled))
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "first.pte"), Path(folder, "second.pte")
        for file, verify in zip(files, (False, True), strict=True):
            compiled = tosac.compile(exported, None, target, calibration, precision, accept_loss=True, verify=verify)
            compiled.save(file)
        assert files[0].read_bytes() == files[1].read_bytes(), "two compiles differ"
        payloads = deserialize_pte_binary(files[0].read_bytes()).program.backend_delegate_data

    if speed := compiled.report.speed:
        flags = [f"--accelerator-config={target}", "--config=Arm/vela.ini", "--output-format=raw"]
        flags += [f"--system-config={speed.system_config}", f"--memory-mode={speed.memory_mode}"]
        for partition, payload in zip(compiled.partitions, payloads, strict=True):
            if partition.estimate.notes:  # it has weights made at run time, which Vela alone does not write
                continue
            with contextlib.redirect_stdout(io.StringIO()):
                assert vela_compile(partition.tosa, list(flags)).processed_bytes == payload.data, "the payloads differ"
    with checked_by_reference(compiled), torch.no_grad():
        return min(scores(model(*unseen), run_both(compiled, *unseen))), sorted(on_cpu(compiled))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=models.MODELS, default=list(models.MODELS), metavar="MODEL")
    parser.add_argument("--targets", nargs="+", default=[U55, U65, U85])
    parser.add_argument("--precision", choices=["int8", "a16w8"], default="int8")
    parser.add_argument("--simulator-only", action="store_true", help="only execute the unverified payloads")
    arguments = parser.parse_args()
    for target, name in itertools.product(arguments.targets, arguments.models):
        score, fallbacks = check(name, target, arguments.precision, arguments.simulator_only)
        print(f"{name} on {target}: agreed, {score:.1f} dB, on the CPU: {', '.join(fallbacks) or 'none'}", flush=True)


if __name__ == "__main__":
    main()
