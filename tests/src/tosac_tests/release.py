"""Records a release, for later commits to be tested against: python -m tosac_tests.release tests/released/COMMIT"""

import json
import operator
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import exir_schema
import tosac
from tosa_spec import format_graph
from tosac_tests.judging import net
from tosac_tests.promises import promised
from tosac_tests.public_api import current_api, exported_names
from tosac_tests.workspace import packages
from vm_builder import ExecBuilder, Label

PROGRAMS = {
    "portable": "portable",
    "tosa": "TOSA-1.0+INT",
    "u55": "ethos-u55-128",
    "u85": "ethos-u85-256",
    "vgf": "vgf",
    "m4": "cortex-m4",
}
RUNTIMES = ("none", "executorch")
VM_KERNELS = {"sub": operator.sub, "mul": operator.mul}


def stored_model() -> tuple[nn.Module, list[tuple[torch.Tensor]]]:
    """A model with weights, state and a CPU kernel between two delegates, and samples for it."""

    def body(m, x):
        m.total.mul_(0.5).add_(m.conv(x).tanh().mean((2, 3)))
        return m.head(m.total.topk(3).values)

    torch.manual_seed(0)
    model = net(body, conv=nn.Conv2d(2, 4, 3), head=nn.Linear(3, 5), total=torch.zeros(1, 4))
    return model, [(torch.randn(1, 2, 5, 5),) for _ in range(19)]


def compile_stored(name: str) -> tosac.CompiledModel:
    model, samples = stored_model()
    return tosac.compile(model, samples[0], PROGRAMS[name], samples[:16])


def _write_programs(folder: Path) -> None:
    model, samples = stored_model()
    calls = [x for (x,) in samples[16:]]
    np.save(folder / "inputs.npy", torch.cat(calls))
    results = {"eager": torch.stack([model(x).detach() for x in calls])}
    for name in PROGRAMS:
        compiled = compile_stored(name)
        compiled.save(folder / f"{name}.pte")
        results[name] = torch.stack([compiled.run(x) for x in calls])
        if name not in ("portable", "tosa"):
            compiled.save_tosa(folder / name)
        if name == "u55":
            compiled.report.save(folder / "report.json")
            (folder / "delegate_0.txt").write_text(format_graph(compiled.partitions[0].graph))
    np.savez(folder / "results.npz", **results)

    program = exir_schema.read_program(folder / "portable.pte")
    exir_schema.write_external_data(exir_schema.extract_external_data(program), folder / "external.ptd")
    exir_schema.write_program(program, folder / "external.pte")


def compile_for_firmware() -> tuple[tosac.CompiledModel, torch.Tensor]:
    """A model with state that both runtimes can run, and inputs that calibration did not see."""

    def body(m, x):
        m.hidden.copy_((m.layer(x) + m.hidden / 2).tanh())
        return m.hidden * 2

    torch.manual_seed(0)
    model, samples = net(body, layer=nn.Linear(4, 4), hidden=torch.zeros(1, 4)), torch.randn(67, 1, 4)
    return tosac.compile(model, (samples[0],), PROGRAMS["u55"], samples[:64]), samples[64:]


def _write_firmware(folder: Path) -> None:
    compiled, inputs = compile_for_firmware()
    for runtime in RUNTIMES:
        compiled.save_firmware(folder / runtime / "kws", runtime)
    np.savez(folder / "calls.npz", inputs=inputs, outputs=torch.stack([compiled.run(x) for x in inputs]))


def _write_executable(folder: Path) -> None:
    """`scaled_factorial(n)` is n! times [1, 2, 3]."""
    builder, done = ExecBuilder(), Label()
    with builder.function("scaled_factorial", num_inputs=1):
        n = builder.r(0)
        builder.emit_if(n, done)
        rest = builder.emit_value("scaled_factorial", [builder.emit_value("sub", [n, 1])])
        builder.emit_ret(builder.emit_value("mul", [n, rest]))
        builder.place(done)
        builder.emit_ret(builder.emit_value("vm.builtin.copy", [np.array([1, 2, 3], np.int32)]))
    builder.get().save(folder / "executable.bin")


def record(folder: Path) -> None:
    folder.mkdir(parents=True)
    versions = {name: str(package.version) for name, package in packages().items()}
    (folder / "versions.json").write_text(json.dumps(versions, indent=2) + "\n")
    (folder / "exports.txt").write_text("".join(f"{name}\n" for name in exported_names()))
    api = current_api()
    names = promised(api, packages()["tosac"].folder.parents[1])
    entries = (f"{json.dumps(name)}: {json.dumps(api[name])}" for name in sorted(names))
    (folder / "api.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
    _write_programs(folder)
    _write_firmware(folder / "firmware")
    _write_executable(folder)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
