"""Arm's TOSA reference model, as a judge."""

from collections.abc import Sequence

import numpy as np
import tosa_reference_model


def run_reference(tosa: bytes, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The outputs of a `.tosa` file. Raises unless the reference model calls the graph and this run valid."""
    outputs, status = tosa_reference_model.run(tosa, [np.array(array, order="C") for array in arrays])
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise AssertionError(f"the reference model says {status}")
    return list(outputs)
