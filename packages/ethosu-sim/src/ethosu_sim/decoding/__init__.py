"""Decodes the registers of one operation into the units that carry it out."""

from ethosu_sim.decoding.common import Repeat
from ethosu_sim.decoding.u55 import U55Decoder
from ethosu_sim.decoding.u85 import U85Decoder
from ethosu_sim.stream.registers import Issue
from ethosu_sim.units.dma import Dma
from ethosu_sim.units.kernel import Kernel

KERNELS = ("CONV", "DEPTHWISE", "POOL", "ELEMENTWISE", "RESIZE")


def decode(issue: Issue, repeat: Repeat | None = None) -> Kernel | Dma:
    decoder = (U85Decoder if issue.npu.family == "u85" else U55Decoder)(issue, repeat or Repeat(1, {}))
    return decoder.dma() if issue.name == "DMA_START" else decoder.kernel()
