"""Shows that a change leaves the compiler's output alone: compiles one corpus with two commits, and compares the bytes.

The corpus is this checkout's operator samples, cases and benchmark models, for each kind of target and each precision.
Results are kept in .replay_cache, by the content of the sources, so a commit is compiled once.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
CORPUS = [Path(__file__), ROOT / "benchmarks/models.py"]
CORPUS += [ROOT / f"tests/src/tosac_tests/{name}.py" for name in ("operator_samples", "packs", "cases")]

WITH_INT16 = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256", "vgf")
SETTINGS = [(target, precision) for target in WITH_INT16 for precision in ("int8", "a16w8", "auto")]
SETTINGS += [(target, "int8") for target in ("TOSA-1.0+INT", "TOSA-1.0+INT+FP", "TOSA-1.0+FP", "portable")]
AUTO_DB = 35


def digest(parts):
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]


def corpus():
    """By name, a function that gives an exported program and its calibration samples."""
    import models
    import torch

    from tosac_tests.cases import CASES
    from tosac_tests.packs import PACKS, exported_pack

    def pack(index):
        exported, inputs, _ = exported_pack(index)
        return exported, [inputs]

    def case(name):
        model, inputs = CASES[name]()
        return torch.export.export(model, inputs), [inputs]

    def benchmark(name):
        model, inputs = models.build(name)
        return torch.export.export(model, inputs), models.samples(name, inputs, 2, seed=1)

    kinds = ("samples", pack, range(len(PACKS))), ("case", case, CASES), ("model", benchmark, models.MODELS)
    return {f"{kind}/{key}": lambda build=build, key=key: build(key) for kind, build, keys in kinds for key in keys}


def compile_one(exported, samples, target, precision):
    """The hashes, or the refusal, and the CPU time with that of the back end's processes."""
    import tosac

    start = sum(os.times()[:4])
    try:
        options = {"min_sqnr_db": AUTO_DB} if precision == "auto" else {"accept_loss": True}
        compiled = tosac.compile(exported, None, target, samples, precision, progress=False, **options)
    except Exception as error:
        return {"output": {"error": repr(error)}, "seconds": 0}
    seconds = sum(os.times()[:4]) - start
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(pte := Path(folder, "model.pte"))
        output = {"tosa": digest(part.tosa for part in compiled.partitions), "pte": digest([pte.read_bytes()])}
    return {"output": output, "seconds": seconds}


def record(results, only):
    """Adds what is missing to a file of results, with whichever compiler is on the path."""
    import torch

    torch.set_num_threads(1)  # the order of a float sum depends on the number of threads
    known = json.loads(results.read_text()) if results.exists() else {}
    for name, build in corpus().items():
        jobs = {f"{name} {target} {precision}": (target, precision) for target, precision in SETTINGS}
        if missing := [job for job in jobs if re.search(only, job) and job not in known]:
            exported, samples = build()
            known |= {job: compile_one(exported, samples, *jobs[job]) for job in missing}
            results.write_text(json.dumps(known))


def copy_sources(revision, folder):
    if (packages := Path(revision, "packages")).is_dir():
        shutil.copytree(packages, folder / "packages", ignore=shutil.ignore_patterns("__pycache__"))
    else:
        subprocess.run(["git", "archive", "-o", folder / "old.zip", revision, "packages"], cwd=ROOT, check=True)
        shutil.unpack_archive(folder / "old.zip", folder)
    return sorted(folder.glob("packages/*/src"))


def results_of(revision, only, cache):
    with tempfile.TemporaryDirectory() as folder:
        sources = copy_sources(revision, Path(folder))
        files = [path for source in sources for path in sorted(source.rglob("*")) if path.is_file()]
        results = cache / f"{digest(path.read_bytes() for path in CORPUS + files)}.json"
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*sources, ROOT / "tests/src"]))}
        worker = [sys.executable, "-W", "ignore", __file__, revision, "--only", only, "--record", results]
        subprocess.run(worker, env=environment, check=True)
    known = json.loads(results.read_text()) if results.exists() else {}
    return {job: result for job, result in known.items() if re.search(only, job)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", help="a commit, or the folder of a checkout")
    parser.add_argument("after", nargs="?", default=str(ROOT), help="likewise; by default the working tree")
    parser.add_argument("--only", default="", help="a regular expression over 'model/lstm ethos-u55-128 int8'")
    parser.add_argument("--cache", type=Path, default=ROOT / ".replay_cache", help="where results are kept")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.record:
        return record(arguments.record, arguments.only)

    arguments.cache.mkdir(exist_ok=True)
    before, after = (results_of(side, arguments.only, arguments.cache) for side in (arguments.before, arguments.after))
    failed = [job for job in after if "error" in after[job]["output"]]
    changed = [job for job in before if before[job]["output"] != after[job]["output"]]
    for job in changed:
        print(f"{job}: {before[job]['output']} became {after[job]['output']}")
    seconds = [sum(result["seconds"] for result in side.values()) for side in (before, after)]
    if not all(seconds):
        sys.exit(f"Nothing that matches {arguments.only!r} compiles.")
    print(f"{len(changed)} of {len(before)} programs changed; {len(failed)} do not compile")
    print(f"CPU time: {seconds[0]:.1f} s, then {seconds[1]:.1f} s ({seconds[1] / seconds[0]:.3f})")
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
