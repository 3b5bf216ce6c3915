"""Code, RAM and CPU instructions of firmware on the virtual board. Its results must have the bits of `compiled.run`.

The rows for the stock runtime need an ExecuTorch checkout and flatc, as `tosac emulate` does.
The models are untrained, so all are compiled with `accept_loss`.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import models
import torch

import tosac
from tosac.emulation import virtual_board
from tosac_tests.judging import as_stored

TARGET = "ethos-u55-128"
ROWS = {
    "ds_cnn, int8": ("ds_cnn", {"io": "int8"}),
    "ds_cnn, float": ("ds_cnn", {}),
    "mobilenet_v2, int8 NHWC": ("mobilenet_v2", {"io": "int8", "channels_last_io": True, "max_sram": 384 * 1024}),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executorch", type=Path)
    parser.add_argument("--flatc", type=Path)
    tools = vars(parser.parse_args())
    warnings.simplefilter("ignore")
    print("| Model and I/O | Runtime | Code | Program | RAM | Stack | Instructions | Same bits |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for title, (name, options) in ROWS.items():
            model, inputs = models.build(name)
            *samples, (unseen,) = models.samples(name, inputs, 9, seed=1)
            compiled = tosac.compile(model, inputs, TARGET, samples, accept_loss=True, **options)
            x = as_stored(unseen, compiled.report.inputs[0], "channels_last_io" in options)
            for runtime in ["none", "executorch"] if tools["executorch"] else ["none"]:
                ram = compiled.save_firmware(folder := Path(temporary, name), runtime).ram
                with virtual_board(folder, build=Path(temporary, runtime), **tools) as board:
                    board.self_test()
                    call, sizes = board.run([x]), board.sizes
                if ram != sizes.ram + board.heap:
                    raise SystemExit(f"{title} states {ram:,} bytes of RAM, and takes {sizes.ram + board.heap:,}")
                figures = (f"{n:,}" for n in (sizes.code, sizes.program, ram, board.stack, call.instructions))
                is_same = torch.equal(torch.from_numpy(call.outputs[0]), compiled.run(x))
                print("|", " | ".join([title, runtime, *figures, "yes" if is_same else "NO"]), "|", flush=True)


if __name__ == "__main__":
    main()
