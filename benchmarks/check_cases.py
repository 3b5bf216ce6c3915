"""Compiles each small case unverified, for each family and precision, and fails unless all payloads are exact.

Prints the operators that run on the CPU, with their reasons.
"""

import itertools
import warnings

import torch

import tosac
from tosac_tests.cases import CASES
from tosac_tests.judging import U55, U65, U85, checked_by_reference, on_cpu, run_both
from tosac_tests.vela_cases import VELA_CASES


def programs(**options):
    """Each case's name, its program, and inputs that calibration did not see."""
    for name, case in VELA_CASES.items():
        yield name, (compiled := case.compile(**options)), case.unseen(compiled)
    for name, build in CASES.items():
        model, inputs = build()
        unseen = [x + torch.randn_like(x) / 2 if x.is_floating_point() else x for x in inputs]
        yield name, tosac.compile(model, inputs, calibration=[inputs], progress=False, **options), unseen


def main():
    warnings.simplefilter("ignore")
    count = 0
    for target, precision in itertools.product((U55, U65, U85), ("int8", "a16w8")):
        for name, compiled, unseen in programs(target=target, precision=precision, accept_loss=True, verify=False):
            with checked_by_reference(compiled):
                run_both(compiled, *unseen)
            count += 1
            for operator, reason in on_cpu(compiled).items():
                print(f"{name} on {target} at {precision}: {operator}: {reason}", flush=True)
    print(f"All {count} programs are exact.")


if __name__ == "__main__":
    main()
