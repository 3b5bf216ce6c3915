"""Measures tosac beside ExecuTorch's Arm backend, each compilation in its own process, and prints Markdown tables.

The peer needs minutes for a large model, and most of an hour for all of them. Needs Linux.

Both compilers get one thread for torch. tosac runs Vela on other cores, so its rows go first, one at a time.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

from models import MODELS

# Each table's title, and its figures: key, heading and format.
TABLES = {
    "Compile time": [("seconds", "CPU s", ",.2f"), ("elapsed", "Elapsed s", ",.2f"), ("peak_mib", "Peak MiB", ",.0f")],
    "On the NPU, by Vela's estimates": [
        ("cycles", "Cycles", ",.0f"),
        ("mac_bound", "MAC bound", ",.0f"),
        ("sram_kib", "SRAM KiB", ",.0f"),
        ("flash_kib", "Flash KiB", ",.0f"),
        ("pte_kib", ".pte KiB", ",.0f"),
    ],
    "Accuracy and placement": [
        ("sqnr_db", "SQNR dB", ".1f"),
        ("bits", "Payload and reference model", ""),
        ("delegates", "Delegates", ""),
        ("cpu_ops", "CPU ops", ""),
    ],
}


def vela_peak_mib(pid):
    """tosac runs Vela in child processes, whose memory counts too."""
    total = 0
    with contextlib.suppress(OSError):
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            if b"vela_process" in Path(f"/proc/{child}/cmdline").read_bytes():
                peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child}/status").read_text())
                total += int(peak[1]) / 1024 if peak else 0
    return total


def measure(target, model, compiler, precision):
    row = {"compiler": compiler, "model": model, "target": target, "precision": precision}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as log:
        program = Path(folder, "model.pte")
        command = [sys.executable, Path(__file__).with_name("measure.py"), *row.values(), program]
        child = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"OMP_NUM_THREADS": "1"})
        vela_mib = 0
        while child.poll() is None:
            vela_mib = max(vela_mib, vela_peak_mib(child.pid))
            time.sleep(0.01)
        if child.returncode < 0:
            return row | {"failure": f"crashed: {signal.strsignal(-child.returncode)}"}
        if child.returncode > 0:
            log.seek(0)
            return row | {"failure": "failed: " + log.read().strip().rpartition("\n")[2][:200]}
        row |= json.loads(program.with_suffix(".json").read_text())
        return row | {"peak_mib": row["peak_mib"] + vela_mib}


def print_tables(rows):
    cases = {}
    for row in rows:
        cases.setdefault((row["model"], row["target"], row["precision"]), {})[row["compiler"]] = row
    compilers = [name for name in ("tosac", "peer") if any(name in case for case in cases.values())]
    for title, figures in TABLES.items():
        print(f"\n### {title} ({' / '.join(compilers)})\n")
        print("| Model | NPU | Precision |", " | ".join(heading for _, heading, _ in figures), "|")
        print("|---|---|---|" + "--:|" * len(figures))
        for (model, target, precision), case in cases.items():
            cells = (" / ".join(cell(case.get(name, {}), key, form) for name in compilers) for key, _, form in figures)
            print(f"| {model} | {target.removeprefix('ethos-')} | {precision} |", " | ".join(cells), "|")
    print()
    for (model, target, _), case in cases.items():
        for row in case.values():
            if "failure" in row:
                print(f"- On {model} for {target}, {row['compiler']} {row['failure']}")
    complete = [case for case in cases.values() if sum("failure" not in row for row in case.values()) == 2]
    print_means("that both compile", complete)
    whole = [case for case in complete if (case["peer"]["delegates"], case["peer"]["cpu_ops"]) == (1, 0)]
    if len(whole) < len(complete):
        print_means("that the peer delegates whole", whole)


def cell(row, key, form):
    return format(row[key], form) if key in row else row.get("failure", "not run").partition(":")[0]


def print_means(which, cases):
    if not cases:
        return
    print(f"\n### tosac's share of the peer's figure, over the {len(cases)} cases {which}\n")
    print("| Figure | Geometric mean | Worst |\n|---|--:|--:|")
    for key, heading, _ in itertools.chain.from_iterable(list(TABLES.values())[:2]):
        pairs = [(case["tosac"].get(key), case["peer"].get(key)) for case in cases]
        ratios = [ours / theirs for ours, theirs in pairs if ours and theirs]
        if ratios and key != "mac_bound":
            print(f"| {heading} | {geometric_mean(ratios):.3f} | {max(ratios):.3f} |")
    speedups = [
        f"{geometric_mean(case['peer'][key] / case['tosac'][key] for case in cases):.1f} times as fast in {name} time"
        for key, name in (("seconds", "CPU"), ("elapsed", "elapsed"))
        if all(key in row for case in cases for row in case.values())
    ]
    gains = [case["tosac"]["sqnr_db"] - case["peer"]["sqnr_db"] for case in cases]
    print(f"\ntosac compiles {', and '.join(speedups)}.", end=" ")
    print(f"Its SQNR differs by {fmean(gains):+.1f} dB on average, and by {min(gains):+.1f} dB at worst.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="MODEL")
    parser.add_argument("--targets", nargs="+", default=["ethos-u85-256", "ethos-u55-128"], metavar="NPU")
    parser.add_argument("--precision", choices=["int8", "a16w8"], default="int8")
    parser.add_argument("--jobs", type=int, default=1, help="the peer's compilations at once; tosac's run alone")
    side = parser.add_mutually_exclusive_group()
    side.add_argument("--ours-only", action="store_const", const=["tosac"], dest="compilers")
    side.add_argument("--peer-only", action="store_const", const=["peer"], dest="compilers")
    parser.add_argument("--output", type=Path, default=Path("build/compare.jsonl"), help="where the rows are saved")
    parser.add_argument("--show", nargs="+", type=Path, metavar="JSONL", help="only print the tables of saved rows")
    arguments = parser.parse_args()

    if not arguments.show:
        cases = list(itertools.product(arguments.targets, arguments.models))
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
        with arguments.output.open("w") as output:
            for compiler in arguments.compilers or ["tosac", "peer"]:
                run = partial(measure, compiler=compiler, precision=arguments.precision)
                with ThreadPoolExecutor(arguments.jobs if compiler == "peer" else 1) as pool:
                    for row in pool.map(run, *zip(*cases, strict=True)):
                        print(json.dumps(row), file=output, flush=True)
                        times = (cell(row, key, ".2f") for key in ("seconds", "elapsed"))
                        print(compiler, row["model"], row["target"], *times, file=sys.stderr)
    files = arguments.show or [arguments.output]
    print_tables([json.loads(line) for file in files for line in file.read_text().splitlines()])


if __name__ == "__main__":
    main()
