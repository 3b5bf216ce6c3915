"""The weakest part and the cost of each sensor model, with default settings: uv run benchmarks/sensors.py [NAME...]"""

import sys
import time

from tosac_tests.judging import U55, U85, cycles_of
from tosac_tests.sensors import SENSORS, measured


def main(names: list[str]) -> None:
    print("| Model | NPU | Weakest part | dB | Cycles | RAM | Flash | Seconds |\n|---|---|---|--:|--:|--:|--:|--:|")
    for name in names or SENSORS:
        sensor = SENSORS[name]()
        for target in U55, U85:
            start = time.perf_counter()
            compiled, parts = measured(sensor, target)
            seconds, memory, weakest = time.perf_counter() - start, compiled.report.memory, min(parts, key=parts.get)
            costs = f"{cycles_of(compiled):,} | {memory.ram:,} | {memory.flash:,} | {seconds:.1f}"
            print(f"| `{name}` | {target} | {weakest} | {parts[weakest]:.1f} | {costs} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
