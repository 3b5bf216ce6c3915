"""Has outside tools judge the program of each benchmark model, and fails unless they all agree.

Arm's reference model must run each TOSA graph without overflow and give our interpreter's results. ExecuTorch's reader
must parse the file, and each Ethos-U payload must be what its `vela_compile` makes. A second compile must give
the same file.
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
from tosac_tests.judging import checked_by_reference, scores


def check(name, target, precision):
    model, inputs = models.build(name)
    exported, calibration = torch.export.export(model, inputs), models.samples(name, inputs, 8, seed=1)
    (unseen,) = models.samples(name, inputs, 1, seed=2)
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "first.pte"), Path(folder, "second.pte")
        for file in files:
            compiled = tosac.compile(exported, target=target, calibration=calibration, precision=precision)
            compiled.save(file)
        assert files[0].read_bytes() == files[1].read_bytes(), "two compiles differ"
        payloads = deserialize_pte_binary(files[0].read_bytes()).program.backend_delegate_data

    if speed := compiled.report.speed:
        flags = [f"--accelerator-config={target}", "--config=Arm/vela.ini", "--output-format=raw"]
        flags += [f"--system-config={speed.system_config}", f"--memory-mode={speed.memory_mode}"]
        for partition, payload in zip(compiled.partitions, payloads, strict=True):
            with contextlib.redirect_stdout(io.StringIO()):
                assert vela_compile(partition.tosa, list(flags)).processed_bytes == payload.data, "the payloads differ"
    with checked_by_reference(compiled), torch.no_grad():
        return min(scores(model(*unseen), compiled.run(*unseen)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=models.MODELS, default=list(models.MODELS), metavar="MODEL")
    parser.add_argument("--targets", nargs="+", default=["ethos-u85-256", "ethos-u55-128"])
    parser.add_argument("--precision", choices=["int8", "a16w8"], default="int8")
    arguments = parser.parse_args()
    for target, name in itertools.product(arguments.targets, arguments.models):
        print(f"{name} on {target}: agreed, {check(name, target, arguments.precision):.1f} dB", flush=True)


if __name__ == "__main__":
    main()
