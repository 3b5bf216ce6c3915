"""The RAM that a program's firmware needs. The report, the limits and every header take their figure from here."""

from dataclasses import dataclass

from exir_schema import Program
from tosac.cache_lines import whole_lines
from tosac.firmware.constants import Constants
from tosac.firmware.plain import PlainProgram
from tosac.host_memory import StockMemory


@dataclass(frozen=True)
class Footprint:
    """`ram` is all but the stack. `others` is the part of it that stays if the delegates get by with less."""

    ram: int
    others: int


def footprint(program: Program, runtime: str, overlap_io: bool, scratch: int, fast_scratch: int) -> Footprint:
    """Raises `TosacError` if the runtime cannot run the program."""
    if runtime == "none":
        ram, for_delegates = PlainProgram(program, Constants("program"), overlap_io).ram, whole_lines(scratch)
    else:
        stock = StockMemory(program, scratch)
        ram, for_delegates = stock.ram, stock.temporary_size if scratch else 0
    return Footprint(ram + whole_lines(fast_scratch), ram - for_delegates)
