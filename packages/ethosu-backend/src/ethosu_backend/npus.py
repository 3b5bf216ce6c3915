"""Each family of Ethos-U NPUs: what it can do, its limits, and what Vela estimates that things cost on it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

from ethosu_backend.rewrites.forms import has_u55_form
from ethosu_backend.rewrites.fusion import LONGEST_STRIDE, WIDEST_DILATION
from tosa_spec import Device, Operator, Prices, TosaSpecification

_COMMAND = 20  # most of it is the time to read the command from flash
_CALL = 1300  # Arm's driver and its interrupt take about 900 instructions


@dataclass(frozen=True, eq=False, kw_only=True)
class Npu(Device):
    """One family of Ethos-U NPUs. Its prices are fitted to Vela's estimates for one size, `prices.macs_per_cycle`."""

    name: str
    sizes: tuple[int, ...]
    """The multiply-accumulates per cycle of each member."""
    macs_per_core: int
    address_bits: int
    bus_bytes: int
    system_config: str
    memory_mode: str
    """The two default sections of Vela's ini file. Arm's driver is built for that mode, unless it is told otherwise."""

    has_wide_pools: bool = False
    """Whether a pool takes 32 bits. Vela then uses one for a RESCALE to or from int32 that it cannot fuse."""
    has_fast_weight_decoder: bool = False
    can_reverse_last_axis: bool
    max_transposed_axis: int | None
    """None if Vela splits longer axes by itself."""
    microblocks: tuple[tuple[int, int, int], ...]
    """The heights, widths and depths of the smallest blocks of a result, if the NPU chooses among several."""

    has_native_depth_multiplier: bool = False
    has_free_slices: bool = True
    max_stride: int = LONGEST_STRIDE
    max_dilation: int = WIDEST_DILATION
    max_padding: int = 127
    max_kernel_side: int = 64
    resize_factors: Sequence[int] = (2, 4, 8)
    mac_depth: int = 8
    brick_depth: int = 16

    def refusal(self, operator: Operator) -> str | None:
        return None if self.spec.is_U55_subset and has_u55_form(operator) else super().refusal(operator)


_U55 = Npu(
    name="u55",
    spec=TosaSpecification.create_from_string("TOSA-1.0+INT+int16+int4+u55"),
    sizes=(32, 64, 128, 256),
    macs_per_core=256,
    address_bits=32,
    bus_bytes=8,
    system_config="Ethos_U55_High_End_Embedded",
    memory_mode="Shared_Sram",
    has_bool=False,
    has_gather=False,
    has_bilinear_resize=False,
    has_int16_matmul=False,
    has_native_matmul=False,
    has_runtime_weights=True,
    has_native_transpose=False,
    has_native_argmax=False,
    can_reverse_last_axis=False,
    has_reduce_min=False,  # Vela crashes on it
    max_transposed_axis=2**16,
    microblocks=(),
    prices=Prices(
        macs_per_cycle=128,
        elementwise=1.5,
        copy=0.5,
        pool_tap=0.25,
        weight_byte=1,
        channel_scale=10,
        sum_last_axis=0.5,
        sum_other_axis=1.6,  # Vela first transposes that axis to the end, and not always in the fastest way
        transposed_byte=0.3,
        weight_copy=1.4,
        taps_per_transpose=512,
        command=_COMMAND,
        call=_CALL,
        window_start=700,
    ),
)
_U65 = replace(
    _U55,
    name="u65",
    sizes=(256, 512),
    address_bits=40,
    bus_bytes=16,
    system_config="Ethos_U65_High_End",
    memory_mode="Dedicated_Sram_384KB",
)
_U85 = Npu(
    name="u85",
    spec=TosaSpecification.create_from_string("TOSA-1.0+INT+int16+int4+cf"),
    sizes=(128, 256, 512, 1024, 2048),
    macs_per_core=2048,
    address_bits=40,
    bus_bytes=16,
    system_config="Ethos_U85_SYS_DRAM_Mid",
    memory_mode="Shared_Sram",
    has_bool=True,
    has_gather=True,
    has_bilinear_resize=True,
    has_int16_matmul=True,
    has_native_matmul=True,
    has_native_transpose=True,
    has_native_argmax=True,
    resize_factors=(2, 4, 8, 16, 32, 64),
    has_wide_pools=True,
    has_fast_weight_decoder=True,
    can_reverse_last_axis=True,
    max_transposed_axis=None,
    microblocks=((1, 2, 16), (1, 4, 8), (2, 2, 8)),
    prices=Prices(
        macs_per_cycle=256,
        elementwise=0.25,
        copy=0.25,
        pool_tap=0.125,
        weight_byte=1 / 32,
        channel_scale=14,
        sum_last_axis=0.25,
        sum_other_axis=3.5,
        transposed_byte=0.5,
        taps_per_transpose=math.inf,
        slow_depths=range(17, 33),
        command=_COMMAND,
        call=_CALL,
        window_start=500,
    ),
)

NPUS: Mapping[str, Npu] = MappingProxyType({npu.name: npu for npu in (_U55, _U65, _U85)})

CONFIGURATIONS: Mapping[str, tuple[Npu, int]] = MappingProxyType(
    {f"ethos-{npu.name}-{macs}": (npu, macs) for npu in NPUS.values() for macs in npu.sizes}
)
"""By Vela's name for it, each NPU's family and its multiply-accumulates per cycle."""
