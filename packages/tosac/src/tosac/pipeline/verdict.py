"""Gives each method its outcome, and tries the remedies for those that are poor."""

import math
from collections.abc import Iterator
from functools import cache

from arm_passes import ArmPassError
from arm_passes.accuracy import Refinement, widen_together, work_per_call
from tosac.accuracy import Change
from tosac.guard import about
from tosac.options import Options
from tosac.pipeline.floor import Build
from tosac.pipeline.groups import Group
from tosac.pipeline.outcome import Outcome

_MOST_WORK_FOR_A_WARNING = 5_000_000
"""Each remedy takes another lowering and some runs. A user who accepts the loss of a larger model need not wait."""


def outcomes_of(group: Group, build: Build, options: Options) -> Iterator[Outcome]:
    trial = cache(lambda: group.trial(build.assessments))

    def try_remedy(change: Change, is_searched: bool) -> float:
        methods = trial().methods.values()
        before = [(each.config, each.widening) for each in methods]
        try:
            with group.clock.stage("Trying remedies"):
                for each in methods:
                    each.config, each.widening = each.config and change(each.config), Refinement()
                if not is_searched:
                    return trial().score().weakest_db
                return widen_together(trial(), options.min_sqnr_db, 0.0, lambda _: None, group.may_use_float).sqnr_db
        except ArmPassError:
            return -math.inf
        finally:
            for each, (config, widening) in zip(methods, before, strict=True):
                each.config, each.widening = config, widening

    work = sum(work_per_call(each.program) for each in group.members.values())
    tries = not options.accept_loss or work <= _MOST_WORK_FOR_A_WARNING
    for name, each in group.members.items():
        with about(each.label):
            outcome = each.outcome(
                build.program, build.attempts[name], build.assessments[name], try_remedy if tries else None
            )
        yield outcome
