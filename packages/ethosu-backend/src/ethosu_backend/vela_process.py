"""A script that runs Vela's native compiler once: a marshalled request in, a marshalled reply out.

In a process of its own, Vela can neither print to the user's terminal nor take the user's program down with it.
It imports nothing but the native module, so it starts in milliseconds; Vela's command line is far slower.
"""

import marshal
import os
import sys


def main() -> None:
    import_root, accelerator, tosa, system, options = marshal.loads(sys.stdin.buffer.read())
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path.append(import_root)
    from ethosu import regor

    try:
        model = regor.compile(accelerator, tosa, "TOSA", system, options=options, verbose=True)
    except (RuntimeError, ValueError) as error:
        sys.exit(str(error))
    report, tables = model.perf_report, model.opt_database.tables
    inputs, outputs = (
        [(tuple(tensor.shape), tensor.element_size, tensor.address, tensor.region) for tensor in tensors]
        for tensors in (model.inputs, model.outputs)
    )
    layers, tensors, queue = (
        [dict(zip(tables[name].header, row, strict=False)) for row in tables[name].data] if name in tables else []
        for name in ("perf", "tensors", "queue")
    )
    fields = {
        "commands": model.command_stream,
        "weights": model.read_only.data,
        "scratch": model.scratch.size,
        "fast_scratch": model.scratch_fast.size,
        "inputs": inputs,
        "outputs": outputs,
        "cycles": report.totalCycles,
        "macs": report.macCount,
        "peaks": {name.lower(): memory.peakUsage for name, memory in report.memories.items()},
        "read_only_peak": report.readOnlyPeakUsage,
        "layers": layers,
        "tensors": tensors,
        "queue": queue,
    }
    with reply:
        marshal.dump(fields, reply)


if __name__ == "__main__":
    main()
