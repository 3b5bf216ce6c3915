"""Lowers BLOCKDEP where a stream lets two kernels overlap too far."""

from bisect import bisect

from ethosu_sim.jobs import hazard
from ethosu_sim.memory import Memory
from ethosu_sim.program import Program, Wait
from ethosu_sim.stream.isa import INSTRUCTION_SETS
from ethosu_sim.units.kernel import Kernel


def with_safe_overlaps(program: Program, memory: Memory) -> list[int]:
    """The stream's words. None is added, so kernels that share a lowered setting also overlap less."""
    stream, block = program.stream, program.first()
    code = next(code for code, command in INSTRUCTION_SETS[stream.npu.family].items() if command.name == "BLOCKDEP")
    words, settings = list(stream.words), [offset // 4 for offset, own, _ in stream.commands() if own == code]
    running: list[tuple[int, Kernel]] = []  # each with the number of the setting that applies to it
    memory.reserve(block.ends)
    for issue, step in block.steps:
        if step == Wait(for_dmas=False, most=0):
            running.clear()
        elif isinstance(step, Kernel) and step.blocks is not None:
            last = bisect(settings, issue.offset // 4) - 1
            safe = stated = _dependency(words[settings[last]])
            while running and hazard(step, running[-1][1], safe, stream.npu, memory):
                safe -= 1
            if safe < stated:
                # The pair that follows a run of pairs speaks for all of them.
                first = running[-2][0] if len(running) > 1 and running[-2][1].opening else last
                for position in settings[first : last + 1]:
                    words[position] = code | min(_dependency(words[position]), safe) << 16
            running.append((last, step))
    return words


def _dependency(word: int) -> int:
    return word >> 16 & 7
