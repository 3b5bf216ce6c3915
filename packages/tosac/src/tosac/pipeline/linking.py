"""Puts the methods into one program, within the limits that hold for all of them together."""

from collections.abc import Sequence
from dataclasses import replace

from exir_schema import FORWARD, Program
from tosac.build import link_methods
from tosac.errors import TosacError
from tosac.guard import about
from tosac.options import Options
from tosac.pipeline.delegates import Attempt
from tosac.pipeline.limits import Limits, shortfall
from tosac.pipeline.method import MethodCompiler

_MOST_RETRIES = 2


def linked(methods: Sequence[MethodCompiler], options: Options) -> tuple[Program, list[str], bool]:
    """The program, the warnings about its memory, and whether its inputs and outputs may share memory.

    They do only if the user asks for that, or if nothing else meets `max_ram`. Raises `TosacError` beyond a limit.
    """
    whole = _nearest(methods, options)
    if options.max_ram and not options.overlap_io and whole.ram > options.max_ram:
        overlapping = replace(options, overlap_io=True)
        if _Whole(methods, overlapping).ram < whole.ram:
            whole = _nearest(methods, overlapping)
    whole.check()
    return whole.program, list(whole.limits.warnings(whole.attempt)), whole.limits.options.overlap_io


def _nearest(methods: Sequence[MethodCompiler], options: Options) -> "_Whole":
    """As near to the limits as the search gets."""
    for each in methods:
        with about(each.label):
            each.search(replace(each.options, overlap_io=options.overlap_io))
    whole = _Whole(methods, options)
    if any(Limits(options, each.alone).is_exceeded(each.attempt) for each in methods):
        return whole
    for _ in range(_MOST_RETRIES):  # coarser weights may have less in common, so one more try can be needed
        if not whole.limits.is_exceeded(whole.attempt):
            break
        for each, share in [(each, whole.share_of(each)) for each in methods]:
            if Limits(share, each.alone).is_exceeded(each.attempt):
                with about(each.label):
                    each.search(share)
        whole = _Whole(methods, options)
    return whole


class _Whole:
    """The methods share their arenas and their scratch, so each of those is as large as any method needs it."""

    def __init__(self, methods: Sequence[MethodCompiler], options: Options) -> None:
        self._methods, self._options, first = methods, options, methods[0]
        if [each.method.name for each in methods] == [FORWARD]:
            self.program = first.alone(first.attempt, options.overlap_io)
        else:
            constants = [each.constant_methods(each.attempt, each.method.name) for each in methods]
            bodies = {each.method.name: each.body(each.attempt) for each in methods}
            numbers = {name: value for own in constants for name, value in own.items()}
            self.program = link_methods(bodies, numbers, options.overlap_io)
        self.attempt = Attempt(first.attempt.lowered, [p for each in methods for p in each.attempt.partitions])
        self.limits = Limits(options, lambda *_: self.program)
        self.ram = self.limits.ram(self.attempt)  # This also refuses a program that the runtime cannot run.

    def share_of(self, method: MethodCompiler) -> Options:
        """Limits that would let the whole fit, if each method kept to its own."""
        options = replace(method.options, overlap_io=self._options.overlap_io)
        attempt, alone = method.attempt, Limits(self._options, method.alone)
        if options.max_ram:
            others = self.ram - self.attempt.scratch - (alone.ram(attempt) - attempt.scratch)
            options = replace(options, max_ram=max(options.max_ram - others, 1))
        if options.max_flash:
            share = alone.flash(attempt) * options.max_flash // self.limits.flash(self.attempt)
            options = replace(options, max_flash=max(share, 1))
        return options

    def check(self) -> None:
        options = self._options
        for method in self._methods:
            with about(method.label):
                Limits(options, method.alone).check(method.attempt)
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
