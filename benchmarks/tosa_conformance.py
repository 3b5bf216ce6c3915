"""Runs Arm's TOSA 1.0.1 conformance tests on tosa-spec, and counts them.

A positive test passes if the verifier asks for just the test's profiles and extensions, and the graph, after a round
trip through text and bytes, gives the reference model's result. A negative test passes if it is refused.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tosa_spec import TosaError
from tosac_tests.conformance import OPERATORS, batches, generate, judge


def run(operator: str, most: int, max_size: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    for batch in batches(operator):
        with TemporaryDirectory() as folder:
            total, tests = generate(batch, Path(folder), sys.maxsize if batch.negative else most, max_size)
            counts["in suite"] += total
            counts["negative" if batch.negative else "positive"] += len(tests)
            for test in tests:
                try:
                    judge(test)
                except (AssertionError, TosaError) as error:
                    counts["failed"] += 1
                    print(f"FAILED {test.name}: {error}", flush=True)
    return counts


def row(name: str, counts: Counter[str]) -> str:
    return f"{name:24}" + "".join(f"{counts[key]:7} {key}" for key in ("in suite", "positive", "negative", "failed"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=OPERATORS, help="as Arm names them (default: all)")
    parser.add_argument("--most", type=int, default=1, help="positive tests from each of the generator's batches")
    parser.add_argument("--max-size", type=int, default=20_000, help="leave out tests with more elements than this")
    arguments = parser.parse_args()
    if unknown := set(arguments.operators) - set(OPERATORS):
        parser.error(f"no tests for {', '.join(unknown)}; choose from: {', '.join(OPERATORS)}")
    total: Counter[str] = Counter()
    for operator in arguments.operators:
        counts = run(operator, arguments.most, arguments.max_size)
        print(row(operator, counts), flush=True)
        total += counts
    print(row("total", total))
    return bool(total["failed"])


if __name__ == "__main__":
    sys.exit(main())
