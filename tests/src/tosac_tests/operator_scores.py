"""Each sample's SQNR on inputs that calibration did not see. To record them: python -m tosac_tests.operator_scores"""

import copy
import csv
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_map

import tosac
from tosac_tests.judging import FP, INT, U55, U85, checked_by_reference, run_both, scores
from tosac_tests.packs import PACKS, Pack, draw, exported_pack

RECORD = Path(__file__).parents[2] / "operator_scores.csv"
SETTINGS = [f"{U85} int8", f"{U55} int8", f"{FP} int8", f"{U85} a16w8", f"{U55} a16w8", f"{INT} int8"]
_AS_EXACT_DB = 120  # beyond this, a score depends on the order of float sums
_CALIBRATION_SEEDS, _UNSEEN_SEEDS = range(1, 17), range(17, 21)


def measure(index: int, setting: str) -> dict[str, float]:
    """The score of each sample in a pack, by its worst output. Arm's reference model and the payload repeat it."""
    target, precision = setting.split()
    calibration, unseen = ([draw(index, seed) for seed in seeds] for seeds in (_CALIBRATION_SEEDS, _UNSEEN_SEEDS))
    # A sample that only moves data would otherwise stay on the CPU, and its rule would go untested.
    with mock.patch("arm_passes.partition.assembly.mere_movers", return_value=[]):
        compiled = tosac.compile(exported_pack(index)[0], None, target, calibration, precision)
    with checked_by_reference(compiled):
        results = [run_both(compiled, *inputs) for inputs in unseen]
    with torch.no_grad():
        pack = Pack(PACKS[index]).eval()
        eager = [pack(*copy.deepcopy(inputs)) for inputs in unseen]
    want, got = (tree_map(lambda *runs: torch.stack(runs), *side) for side in (eager, results))
    return {name: min(_AS_EXACT_DB, *scores(want[name], got[name])) for name in want}


def recorded(setting: str) -> dict[str, int]:
    return {row["sample"]: int(row[setting]) for row in csv.DictReader(RECORD.read_text().splitlines())}


if __name__ == "__main__":
    rows = [["sample", *SETTINGS]]
    for number, names in enumerate(PACKS):
        columns = [measure(number, setting) for setting in SETTINGS]
        rows += [[name, *(str(round(column[name])) for column in columns)] for name in names]
    RECORD.write_text("".join(",".join(row) + "\n" for row in rows))
