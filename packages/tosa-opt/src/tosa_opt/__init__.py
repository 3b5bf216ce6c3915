"""From TOSA to better TOSA: layout, padding and tiling; and what a back end is."""

from tosa_opt.backends.base import Backend, Bytes
from tosa_opt.backends.bisection import Bisection, Judge
from tosa_opt.backends.comparison import Executor, difference
from tosa_opt.backends.errors import BackendError, BackendRejected
from tosa_opt.backends.interpreters import SharedInterpreter, interpreter_of
from tosa_opt.backends.plain import TosaBackend
from tosa_opt.backends.queue import ToolQueue
from tosa_opt.backends.results import (
    DIGEST_KEY,
    NO_LIMITS,
    Budget,
    Estimate,
    LayerEstimate,
    Partition,
    Payload,
    Repair,
    SharedConstants,
    System,
    TensorUse,
    TiledStage,
    tosa_digest,
)
from tosa_opt.backends.samples import Array, Sample, has_bodies, samples_for
from tosa_opt.backends.tools import StartedTool, check_exit, run_tool, start_tool
from tosa_opt.backends.vgf import VgfBackend
from tosa_opt.duplicates import merge_duplicates
from tosa_opt.layout import LayoutCosts, assign_layouts
from tosa_opt.naming import location_behind, name_after_locations, value_behind
from tosa_opt.padding import fold_padding
from tosa_opt.tiling.conversions import sram_without_conversions
from tosa_opt.tiling.schedule import Machine
from tosa_opt.tiling.tiler import Tiler, Tiling

__all__ = ["LayoutCosts", "assign_layouts", "fold_padding", "merge_duplicates"]
__all__ += ["Machine", "TiledStage", "Tiler", "Tiling", "sram_without_conversions"]
__all__ += ["Backend", "BackendError", "BackendRejected", "TosaBackend", "VgfBackend", "check_exit", "run_tool"]
__all__ += ["NO_LIMITS", "Budget", "Estimate", "LayerEstimate", "Partition", "Repair", "System", "TensorUse"]
__all__ += ["DIGEST_KEY", "Bytes", "Payload", "SharedConstants", "tosa_digest"]
__all__ += ["Array", "Bisection", "Executor", "Judge", "Sample", "difference", "has_bodies", "samples_for"]
__all__ += ["SharedInterpreter", "StartedTool", "ToolQueue", "interpreter_of", "start_tool"]
__all__ += ["location_behind", "name_after_locations", "value_behind"]
