"""When each buffer holds something that must not be overwritten, as a bit for each moment.

A step has three moments: it reads, it works, and it writes. The methods follow each other on one time line.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from exir_firmware.plain.buffer import Buffer
from exir_firmware.plain.steps import Body


def lifetimes(bodies: Sequence[Body], states: Collection[Buffer], overlap_io: bool) -> dict[Buffer, int]:
    found: dict[Buffer, int] = defaultdict(int)
    moments = (moment for body in bodies for moment in _moments(body, states))
    # Between two runs, the user may write any method's inputs and still read the last one's outputs.
    between = [] if overlap_io else [{*last.outputs, *other.inputs} for last in bodies for other in bodies]
    for time, buffers in enumerate([set(states), *moments, *between]):
        # A set's order changes from run to run, and would decide between equal placements.
        for buffer in sorted(buffers, key=lambda buffer: buffer.number):
            found[buffer] |= 1 << time
    return dict(found)


def _moments(body: Body, states: Collection[Buffer]) -> Iterator[set[Buffer]]:
    before = [*(set[Buffer]() for _ in body.steps), {*body.outputs, *states}]

    def after(number: int) -> set[Buffer]:
        jump = body.steps[number].jump
        return before[number + 1] | (set() if jump is None else before[body.starts[jump]])

    is_settled = False
    while not is_settled:  # a loop needs more than one pass
        is_settled = True
        for number, step in reversed(list(enumerate(body.steps))):
            needed = after(number).difference(step.writes).union(step.reads)
            is_settled &= needed == before[number]
            before[number] = needed

    # The user may write an input that is never read, and may call another method instead of this one.
    yield {*before[0], *body.inputs, *states}
    for number, step in enumerate(body.steps):
        written = after(number).union(step.writes)
        yield before[number]
        if step.is_copy or step.scratch:
            yield after(number).difference(step.writes).union(filter(None, [step.scratch]))
        else:
            yield before[number] | written
        yield written
    yield before[-1]
