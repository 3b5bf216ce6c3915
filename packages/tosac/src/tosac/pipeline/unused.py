"""What the user asked for that has no effect on the target."""

from collections.abc import Iterator

from tosac.options import Options
from tosac.targets import Target

_FOR_AN_NPU = ("optimize", "max_sram")
_FOR_A_DELEGATE = ("fallback", "rules")


def unused_options(target: Target, options: Options, has_calibration: bool) -> Iterator[str]:
    if has_calibration and not (target.spec and target.spec.support_integer()):
        yield f"{target.name} computes in float, so nothing is calibrated. The samples only serve to measure the error."
    defaults, names = Options(), [*_FOR_AN_NPU * (not target.system), *_FOR_A_DELEGATE * (not target.spec)]
    for name in names:
        if (getattr(options, name) or None) != (getattr(defaults, name) or None):
            lacks = "Ethos-U" if name in _FOR_AN_NPU else "delegate"
            yield f"The option {name} has no effect, since {target.name} has no {lacks}."
