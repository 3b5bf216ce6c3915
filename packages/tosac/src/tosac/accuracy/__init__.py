"""Measures a program against the user's model, and finds what the user should be warned of."""

from tosac.accuracy.diagnosis import Diagnosis
from tosac.accuracy.export_check import check_export
from tosac.accuracy.finding import Finding, listed
from tosac.accuracy.joint_check import FloatMethod, check_together
from tosac.accuracy.measurement import Measurement, Subject, measure
from tosac.accuracy.own_scales import check_own_scales
from tosac.accuracy.reference import Reference
from tosac.accuracy.remedies import Change, Remedies, RemedyAttempt
from tosac.accuracy.sequences import measure_together, representative_calls
from tosac.accuracy.spread import NumberedSample, Spread, spread_for
from tosac.accuracy.survey import Survey
from tosac.accuracy.weights import check_weights

__all__ = ["Diagnosis", "Finding", "Measurement", "NumberedSample", "Reference", "Remedies", "Spread", "Subject"]
__all__ += ["check_export", "check_weights", "measure", "measure_together", "representative_calls", "spread_for"]
__all__ += ["check_own_scales"]
__all__ += ["Change", "FloatMethod", "RemedyAttempt", "Survey", "check_together", "listed"]
