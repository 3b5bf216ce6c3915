"""Takes every operator sample through firmware without a runtime, built for this computer, against `compiled.run`.

usage: plain_operators.py [--settings SETTING ...] [--only REGEX] [--sanitize]

A setting is a target, which is calibrated unless it is portable or ends in ":float". The inputs are new to calibration.
Integers must be the same. Floats must agree to 100 dB, or with calibration to 40. `--sanitize` also runs each
self-test under ASan and UBSan. The samples of a program that is refused are halved until the culprits are found.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from functools import lru_cache
from pathlib import Path

import torch

import exir_firmware
import tosac
from tosac_tests.operator_samples import SAMPLES
from tosac_tests.packs import Pack
from tosac_tests.plain_samples import plain_misses

SETTINGS = ["portable", "ethos-u55-128", "ethos-u85-256", "cortex-m4", "cortex-m4:float"]
NEED_A_DELEGATE = ("fft_rfft", "stft")  # so portable refuses them
PACK_SIZE = 16
MAIN = '#include "pack.h"\nint main(void) { return pack_self_test() != 0; }\n'
TENSOR = re.compile(r"#define (TENSOR\d+) \(memory \+ (\d+)\) /\* (\d+) bytes \*/")
ARRAY = "static uint8_t at_{0}_{1}[{1} + !{1}] __attribute__((aligned(16), unused));\n"


@lru_cache(maxsize=16)
def exported(names):
    pack = Pack(list(names)).eval()
    return torch.export.export(pack, pack.inputs)


def sanitizer_report(folder):
    """Without a delegate, each place in the pool becomes an array, so that ASan sees a kernel leave its tensor."""
    manifest = exir_firmware.read_manifest(folder)
    if manifest.npu:  # an executable has no simulator
        return ""
    source = folder / manifest.source
    if not manifest.delegate_sources:
        text = source.read_text()
        arrays = "".join(ARRAY.format(*place) for place in {match[1:] for match in TENSOR.findall(text)})
        source.write_text("#include <stdint.h>\n" + arrays + TENSOR.sub(r"#define \1 at_\2_\3", text))
    (folder / "main.c").write_text(MAIN)
    flags = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *flags, "main.c", *manifest.sources, "-lm", "-o", "pack"], cwd=folder, check=True)
    process = subprocess.run([folder / "pack"], capture_output=True, text=True)
    return process.stderr[:600] or "the self-test fails" if process.returncode else ""


def misses(names, setting, sanitize):
    target, _, mode = setting.partition(":")
    try:
        with tempfile.TemporaryDirectory() as place:
            folder = Path(place, "pack")
            found = plain_misses(exported(names), list(names), target, folder, target != "portable" and not mode)
            if sanitize and (report := sanitizer_report(folder)):
                found["the sanitizers"] = report
    except (tosac.TosacError, exir_firmware.FirmwareError) as error:
        if len(names) == 1:
            return {names[0]: str(error)[:600]}
        half = len(names) // 2
        return misses(names[:half], setting, sanitize) | misses(names[half:], setting, sanitize)
    return {name if name in names else f"{name} of {names[0]} to {names[-1]}": how for name, how in found.items()}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--settings", nargs="+", default=SETTINGS)
    parser.add_argument("--only", default="")
    parser.add_argument("--sanitize", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    names = tuple(name for name in SAMPLES if re.search(arguments.only, name))
    tried, missed = Counter(), Counter()
    for start in range(0, len(names), PACK_SIZE):
        for setting in arguments.settings:
            left_out = NEED_A_DELEGATE if setting == "portable" else ()
            pack = tuple(name for name in names[start : start + PACK_SIZE] if name not in left_out)
            tried[setting] += len(pack)
            for name, how in misses(pack, setting, arguments.sanitize).items() if pack else ():
                missed[setting] += 1
                print(f"{setting}: {name}: {how}", flush=True)
    for setting, count in tried.items():
        print(f"{setting}: {missed[setting]} misses among {count} samples")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
