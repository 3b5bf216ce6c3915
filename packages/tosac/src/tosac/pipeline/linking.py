"""Puts the methods into one program, within the limits that hold for all of them together."""

from collections.abc import Sequence
from dataclasses import replace

from exir_schema import Program
from tosac.build import link_methods
from tosac.errors import TosacError
from tosac.guard import about
from tosac.names import FORWARD
from tosac.options import Options
from tosac.pipeline.delegates import Attempt
from tosac.pipeline.limits import Limits, shortfall
from tosac.pipeline.method import MethodCompiler

_MOST_RETRIES = 2


def linked(methods: Sequence[MethodCompiler], options: Options) -> tuple[Program, list[str]]:
    """The program, and the warnings about its memory. Raises `TosacError` if it exceeds a limit."""
    for each in methods:
        with about(each.label):
            each.search(each.options)
            Limits(options, each.alone).check(each.attempt)
    whole = _Whole(methods, options)
    for _ in range(_MOST_RETRIES):  # coarser weights may have less in common, so one more try can be needed
        if not whole.limits.ram_excess(whole.attempt) and not whole.limits.flash_excess(whole.attempt):
            break
        for each, share in [(each, whole.share_of(each)) for each in methods]:
            limits = Limits(share, each.alone)
            if limits.ram_excess(each.attempt) or limits.flash_excess(each.attempt):
                with about(each.label):
                    each.search(share)
        whole = _Whole(methods, options)
    whole.check()
    return whole.program, list(whole.limits.warnings(whole.attempt))


class _Whole:
    """The methods share their arenas and their scratch, so each of those is as large as any method needs it."""

    def __init__(self, methods: Sequence[MethodCompiler], options: Options) -> None:
        self._methods, self._options, first = methods, options, methods[0]
        if [each.method.name for each in methods] == [FORWARD]:
            self.program = first.alone(first.attempt)
        else:
            constants = [each.constant_methods(each.attempt, each.method.name) for each in methods]
            bodies = {each.method.name: each.body(each.attempt) for each in methods}
            self.program = link_methods(bodies, {name: value for own in constants for name, value in own.items()})
        self.attempt = Attempt(first.attempt.lowered, [p for each in methods for p in each.attempt.partitions])
        self.limits = Limits(options, lambda _: self.program)

    def share_of(self, method: MethodCompiler) -> Options:
        """Limits that would let the whole fit, if each method kept to its own."""
        options, attempt, alone = method.options, method.attempt, Limits(self._options, method.alone)
        if options.max_ram:
            others = self.limits.ram(self.attempt) - self.attempt.scratch - (alone.ram(attempt) - attempt.scratch)
            options = replace(options, max_ram=max(options.max_ram - others, 1))
        if options.max_flash:
            share = alone.flash(attempt) * options.max_flash // self.limits.flash(self.attempt)
            options = replace(options, max_flash=max(share, 1))
        return options

    def check(self) -> None:
        options = self._options
        for memory, limit, measure in (
            ("SRAM", options.max_sram, lambda _, attempt: attempt.sram),
            ("RAM", options.max_ram, Limits.ram),
            ("flash", options.max_flash, Limits.flash),
        ):
            if limit and (needed := measure(self.limits, self.attempt)) > limit:
                each = (f"{m.method.name} {measure(Limits(options, m.alone), m.attempt):,}" for m in self._methods)
                raise TosacError(
                    f"{shortfall(memory, needed, limit)} Alone, the methods need: {', '.join(each)}. "
                    "Use fewer methods or sizes, or smaller ones."
                )
