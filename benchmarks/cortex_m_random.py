"""Seeded random networks as C, against the interpreter's bits: on the host under ASan and UBSan, and in QEMU.

usage: cortex_m_random.py [--host 1000] [--emulated 200] [--first 0] [--library] [--cores CORE ...]

The host takes the cores' data layouts in turn, and QEMU takes GCC and Clang in turn on each core. Every network runs
twice: in its planned scratch, and with guard bytes around every buffer. With --library the graphs have top-k,
non-maximum suppression and FFTs in place of layers.
"""

import argparse
import sys
from pathlib import Path

from cortex_m_backend import CORES

sys.path.append(str(Path(__file__).parents[1] / "packages/cortex-m-backend/tests"))
from random_library import random_library
from random_networks import GUARD, check, in_qemu, on_host, random_network, style_of

BUILDS = [in_qemu("arm-none-eabi-gcc"), in_qemu("clang", "-O2"), in_qemu("arm-none-eabi-gcc", "-O0"), in_qemu("clang")]


def failures(title, cases, make):
    failed = 0
    for seed, core, run in cases:
        try:
            network = make(seed)
            for guard in 0, GUARD:
                check(*network, core, run, style_of(seed, guard))
        except Exception as error:
            failed += 1
            print(f"seed {seed} on {core}: {type(error).__name__}: {str(error)[:600]}", flush=True)
    print(f"{title}: {len(cases) - failed} of {len(cases)} right", flush=True)
    return failed


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--host", type=int, default=1000)
    parser.add_argument("--emulated", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cores", nargs="+", choices=CORES, default=list(CORES))
    parser.add_argument("--library", dest="make", action="store_const", const=random_library, default=random_network)
    arguments = parser.parse_args()
    cores, first = arguments.cores, arguments.first
    seeds = range(first, first + arguments.host)
    failed = failures("host", [(seed, cores[seed % len(cores)], on_host) for seed in seeds], arguments.make)
    for core in cores:
        seeds = range(seeds.stop, seeds.stop + arguments.emulated)
        failed += failures(core, [(seed, core, BUILDS[seed % len(BUILDS)]) for seed in seeds], arguments.make)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
