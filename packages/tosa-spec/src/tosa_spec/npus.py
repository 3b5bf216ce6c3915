"""Each family of Ethos-U NPUs: what it can do, its limits, and what Vela estimates that things cost on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType

from .specification import TosaSpecification


@dataclass(frozen=True, kw_only=True)
class Prices:
    """Cycles for each element, unless noted. They are fitted to Vela's estimates, and only rank choices."""

    macs_per_cycle: int
    """The one size that they are fitted to."""
    elementwise: float
    copy: float
    sum_last_axis: float
    sum_other_axis: float
    """Vela first transposes that axis to the end, and not always in the fastest way."""
    transposed_byte: float
    """For each byte of a transpose that is written in its fastest way."""
    taps_per_transpose: float
    """The kernel taps of one output that folding a vertical stride must save, to pay for its transpose."""
    slow_depths: range = range(0)
    """The input channels for which a 1x1 convolution takes longer than for twice as many."""
    command: int = 20
    """For one more NPU operation. Most of it is the time to read the command from flash."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Npu:
    """One family. A compiler asks for the feature that it depends on, never for the family's name."""

    name: str
    spec: TosaSpecification
    sizes: tuple[int, ...]
    """The multiply-accumulates per cycle of each member."""
    macs_per_core: int
    address_bits: int
    system_config: str
    memory_mode: str
    """The two default sections of Vela's ini file. ExecuTorch's firmware examples are built for them."""

    has_bool: bool
    """Bool tensors, and with them comparisons, logic and SELECT."""
    has_gather: bool
    has_bilinear_resize: bool
    has_int16_matmul: bool
    has_native_matmul: bool
    """Whether the MAC array takes two run-time operands. Otherwise each column is a multiplication and a sum."""
    has_native_transpose: bool
    """Whether an operation can write its result transposed. Otherwise a transpose is a run of strided copies."""
    has_native_argmax: bool
    """Otherwise ARGMAX takes only the last axis of one int8 image."""
    has_wide_pools: bool = False
    """Whether a pool takes 32 bits. Vela then uses one for a RESCALE to or from int32 that it cannot fuse."""
    can_reverse_last_axis: bool
    vela_crashes_on_reduce_min: bool

    max_stride: int = 3
    max_kernel_side: int = 64
    max_transposed_axis: int | None
    """None if Vela splits longer axes by itself."""
    resize_factors: tuple[int, ...] = (2, 4, 8)
    mac_depth: int = 8
    """The input channels that the MAC array reads at once."""
    brick_depth: int = 16
    """The channels that lie together in the NPU's own tensor format."""
    microblocks: tuple[tuple[int, int, int], ...]
    """The heights, widths and depths of the smallest blocks of a result, if the NPU chooses among several."""

    prices: Prices

    @staticmethod
    def for_spec(spec: TosaSpecification) -> "Npu":
        """The family to shape a graph for. Without the `u55` subset it is the U85, which lacks the least of TOSA."""
        return _U55 if spec.is_U55_subset else _U85


_U55 = Npu(
    name="u55",
    spec=TosaSpecification.create_from_string("TOSA-1.0+INT+int16+int4+u55"),
    sizes=(32, 64, 128, 256),
    macs_per_core=256,
    address_bits=32,
    system_config="Ethos_U55_High_End_Embedded",
    memory_mode="Shared_Sram",
    has_bool=False,
    has_gather=False,
    has_bilinear_resize=False,
    has_int16_matmul=False,
    has_native_matmul=False,
    has_native_transpose=False,
    has_native_argmax=False,
    can_reverse_last_axis=False,
    vela_crashes_on_reduce_min=True,
    max_transposed_axis=2**16,
    microblocks=(),
    prices=Prices(
        macs_per_cycle=128,
        elementwise=1.5,
        copy=0.5,
        sum_last_axis=0.5,
        sum_other_axis=1.6,
        transposed_byte=0.3,
        taps_per_transpose=512,
    ),
)
_U65 = replace(
    _U55,
    name="u65",
    sizes=(256, 512),
    address_bits=40,
    system_config="Ethos_U65_High_End",
    memory_mode="Dedicated_Sram_384KB",
)
_U85 = Npu(
    name="u85",
    spec=TosaSpecification.create_from_string("TOSA-1.0+INT+int16+int4+cf"),
    sizes=(128, 256, 512, 1024, 2048),
    macs_per_core=2048,
    address_bits=40,
    system_config="Ethos_U85_SYS_DRAM_Mid",
    memory_mode="Sram_Only",
    has_bool=True,
    has_gather=True,
    has_bilinear_resize=True,
    has_int16_matmul=True,
    has_native_matmul=True,
    has_native_transpose=True,
    has_native_argmax=True,
    has_wide_pools=True,
    can_reverse_last_axis=True,
    vela_crashes_on_reduce_min=False,
    max_transposed_axis=None,
    microblocks=((1, 2, 16), (1, 4, 8), (2, 2, 8)),
    prices=Prices(
        macs_per_cycle=256,
        elementwise=0.25,
        copy=0.25,
        sum_last_axis=0.25,
        sum_other_axis=3.5,
        transposed_byte=0.5,
        taps_per_transpose=math.inf,
        slow_depths=range(17, 33),
    ),
)

NPUS: Mapping[str, Npu] = MappingProxyType({npu.name: npu for npu in (_U55, _U65, _U85)})
