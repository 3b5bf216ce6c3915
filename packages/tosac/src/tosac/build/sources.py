"""The user's lines behind a method's instructions, in the forms that ExecuTorch has for them."""

from collections.abc import Sequence
from typing import TypeAlias

from arm_passes import CallSite
from exir_schema import ExecutionPlan, Frame, FrameList, SourceOperator, serialize_etrecord

Sites: TypeAlias = Sequence[Sequence[CallSite]]
"""For each instruction, the user's calls that it carries out."""


def frames_of(sites: Sequence[CallSite]) -> FrameList:
    """One call's whole stack, or for a delegate of several calls the innermost frame of each."""
    lines = sites[0].frames if len(sites) == 1 else dict.fromkeys(line for site in sites for line in site.frames[-1:])
    return FrameList([Frame(*line) for line in lines])


def etrecord_of(plan: ExecutionPlan, sites: Sites) -> bytes:
    def described(site: CallSite) -> SourceOperator:
        origin, frames = site.origin, frames_of([site]).items
        return SourceOperator(origin.operator, *site.aten_signature, origin.module, origin.module_type, frames)

    return serialize_etrecord(plan, [list(map(described, each)) for each in sites])
