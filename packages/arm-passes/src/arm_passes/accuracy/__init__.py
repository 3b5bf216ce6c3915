"""Measures a lowered program against the float one, and chooses widths by that."""

from arm_passes.accuracy.coarsening import coarsen_until
from arm_passes.accuracy.comparison import OutputComparison
from arm_passes.accuracy.figures import POOR_DB, Agreement, OutputAccuracy, Part
from arm_passes.accuracy.layers import greatest_losses
from arm_passes.accuracy.reasons import WiderOperator, wider_operators
from arm_passes.accuracy.saturation import Saturation, SaturationCounter
from arm_passes.accuracy.sqnr import in_float
from arm_passes.accuracy.structure import can_be_mask, work_per_call
from arm_passes.accuracy.thinning import Thinned
from arm_passes.accuracy.trial import MethodCall, Score, Trial, score_of
from arm_passes.accuracy.widening import Widening, widen_together
from arm_passes.quantize.calibration import Calibration
from arm_passes.quantize.demands import Refinement
from arm_passes.quantize.growth import recurrent_states

__all__ = ["POOR_DB", "Agreement", "OutputAccuracy", "OutputComparison", "Part", "Saturation", "SaturationCounter"]
__all__ += ["Thinned", "Widening", "can_be_mask", "greatest_losses", "in_float", "work_per_call"]
__all__ += [
    "Calibration",
    "MethodCall",
    "Refinement",
    "Score",
    "Trial",
    "coarsen_until",
    "recurrent_states",
    "score_of",
    "widen_together",
]
__all__ += ["WiderOperator", "wider_operators"]
