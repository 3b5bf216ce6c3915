"""The long run of random models: eager PyTorch against the TOSA graphs, and those against the executed payloads.

Prints each failure and each repair, shrunk to a smallest model, and fails if any payload was wrong.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import multiprocessing
import sys
import warnings
from collections import Counter
from functools import partial

import torch

from tosac_tests.random_models import SIZES, judge, random_jobs, shrunk


def kind_of(verdict):
    return verdict.failure.partition(":")[0] or ("repaired" if verdict.repairs else "right")


def run(seed, families, shrink):
    warnings.simplefilter("ignore")
    jobs, results = random_jobs(seed, families), []
    exported = torch.export.export(jobs[0].model, jobs[0].model.draw())
    for job in jobs:
        verdict = judge(job, exported)
        if (kind := kind_of(verdict)) in shrink:
            job = shrunk(job, lambda smaller, kind=kind: kind_of(judge(smaller)) == kind)
            verdict = judge(job)
        text = "\n".join([f"seed {seed}: {verdict.failure or kind}", *verdict.repairs[:2], str(job)])
        results.append((kind, bool(verdict.repairs), text))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--npus", nargs="+", choices=SIZES, default=["u55", "u85"])
    parser.add_argument("--shrink", nargs="*", default=["payload", "graph", "compile", "repaired"], metavar="KIND")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    arguments = parser.parse_args()

    kinds, repaired = Counter(), 0
    seeds = range(arguments.first, arguments.first + arguments.count)
    with multiprocessing.get_context("spawn").Pool(arguments.jobs, maxtasksperchild=500) as pool:
        for results in pool.imap(partial(run, families=arguments.npus, shrink=arguments.shrink), seeds):
            repaired += any(was_repaired for _, was_repaired, _ in results)
            for kind, _, text in results:
                kinds[kind] += 1
                if kind != "right":
                    print(text, end="\n\n", flush=True)
    print(f"{arguments.count} models, {kinds.total()} programs: {kinds['payload']} with a wrong payload,", end=" ")
    print(f"{kinds['graph']} too far from PyTorch, {kinds['compile']} refused. {repaired} models needed repair.")
    sys.exit(kinds["payload"] > 0)


if __name__ == "__main__":
    main()
