"""The default compile on seeded deep networks that miss 20 dB at int8 and hold it at a16w8, judged on unseen inputs."""

import argparse
import itertools
import statistics
import warnings

import torch

import tosac
from tosac_tests.deep_networks import deep_network
from tosac_tests.judging import U55, cycles_of

FLOOR_DB = 20
UNJUDGED = {"accept_loss": True, "min_sqnr_db": -200, "verify": False}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--target", default=U55)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", tosac.AccuracyWarning)
    figures, shares, refused = [], [], 0
    for seed in itertools.count(arguments.first_seed):
        if len(figures) + refused == arguments.count:
            break
        network = deep_network(seed)
        given = torch.export.export(network.model, network.calibration[0]), None, arguments.target, network.calibration
        if network.unseen_db(tosac.compile(*given, **UNJUDGED).run) >= FLOOR_DB:
            continue
        wide = tosac.compile(*given, "a16w8", **UNJUDGED)
        if network.unseen_db(wide.run) < FLOOR_DB:
            continue
        try:
            compiled = tosac.compile(*given)
        except tosac.AccuracyError as error:
            refused += 1
            print(f"Seed {seed} is refused: {error}", flush=True)
            continue
        figures.append(network.unseen_db(compiled.run))
        shares.append(cycles_of(compiled) / cycles_of(wide))
        print(f"Seed {seed} gives {figures[-1]:.1f} dB, and its report says {compiled.report.sqnr_db}", flush=True)
    held = sum(figure >= FLOOR_DB for figure in figures)
    print(f"{len(figures)} built, {refused} refused, {held} at {FLOOR_DB} dB or more.", end=" ")
    print(f"The least is {min(figures):.1f} dB and the median {statistics.median(figures):.1f} dB.", end=" ")
    print(f"They take {statistics.geometric_mean(shares):.2f} of a16w8's cycles.")


if __name__ == "__main__":
    main()
