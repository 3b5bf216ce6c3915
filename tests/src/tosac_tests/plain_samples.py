"""Operator samples in firmware without a runtime, built for this computer, against `compiled.run`."""

from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

import tosac
from exir_firmware import StatusError
from tosac_tests.host_firmware import HostFirmware
from tosac_tests.judging import sqnr_db
from tosac_tests.packs import draw_for

_CALIBRATION_SEEDS, _UNSEEN_SEEDS = range(1, 9), range(17, 20)
_TO_ROUNDING_DB = 100
_STEP_APART_DB = 40  # a float's last bit can move what is quantized after it by a step


def plain_misses(
    program: torch.export.ExportedProgram, names: list[str], target: str, folder: Path, is_calibrated: bool = False
) -> dict[str, str]:
    """The samples of an exported `Pack` whose firmware is wrong, each with how. It leaves the firmware in `folder`."""
    calibration = [draw_for(names, seed) for seed in _CALIBRATION_SEEDS] if is_calibrated else None
    compiled = tosac.compile(program, None, target, calibration, runtime="none", accept_loss=True, verify=False)
    compiled.save_firmware(folder, self_test="calibration")
    firmware, misses = HostFirmware(folder), {}
    try:
        firmware.call("self_test")
    except StatusError as error:
        misses["the self-test"] = str(error)
    for inputs in (draw_for(names, seed) for seed in _UNSEEN_SEEDS):
        got = iter(firmware.run(inputs))
        for name, results in compiled.run(*inputs).items():
            score = min(sqnr_db(wanted, next(got)) for wanted in tree_leaves(results))
            if not score >= (_STEP_APART_DB if is_calibrated else _TO_ROUNDING_DB):
                misses[name] = f"{score:.0f} dB"
    return misses
