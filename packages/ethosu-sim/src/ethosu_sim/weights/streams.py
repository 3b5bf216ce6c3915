"""What a kernel reads besides its inputs: streams of weights, and of each channel's bias and scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ethosu_sim.arrays import Array
from ethosu_sim.errors import DamagedPayloadError, SimulatorError
from ethosu_sim.weights.fast import decode_fast
from ethosu_sim.weights.order import Order
from ethosu_sim.weights.standard import decode_standard

RECORD_BYTES = 10
MAX_WEIGHTS = 1 << 28


@dataclass(frozen=True)
class WeightFormat:
    """How the weights of one kernel are stored."""

    order: Order
    outputs: int
    fast: bool = False

    def decode(self, streams: Sequence[bytes]) -> Array:
        """The weights as (output, row, column, input), from one stream for each decoder."""
        order, count = self.order, self.order.length(self.outputs)
        if count > MAX_WEIGHTS:
            raise SimulatorError(f"it has {count:,} weights, and the limit for one operation is {MAX_WEIGHTS:,}")
        if order.npu.family != "u85":
            return self._by_core(streams)
        if self.fast:
            shares = order.split_fast(decode_fast(streams[0], count))
        else:
            shares = [decode_standard(stream, count // len(streams)) for stream in streams]
        return order.arrange(order.merge(shares), self.outputs)

    def _by_core(self, streams: Sequence[bytes]) -> Array:
        """The cores take output channels in turn, and share each block."""
        cores, shares = len(streams), []
        for core, stream in enumerate(streams):
            order = replace(self.order, block=max(len(range(core, self.order.block, cores)), 1))
            outputs = len(range(core, self.outputs, cores))
            shares.append(order.arrange(decode_standard(stream, order.length(outputs)), outputs))
        return _in_turn(shares)


@dataclass(frozen=True)
class RecordFormat:
    """How each channel's record is stored: a signed bias, an unsigned multiplier, and a byte for the shift."""

    outputs: int
    bias_bytes: int
    multiplier_bits: int

    def decode(self, streams: Sequence[bytes]) -> tuple[Array, Array, Array]:
        """The biases, multipliers and shifts, from one stream for each core."""
        shares = []
        for core, stream in enumerate(streams):
            size = len(range(core, self.outputs, len(streams))) * RECORD_BYTES
            if len(stream) < size:
                raise DamagedPayloadError(f"a scale stream has {len(stream)} bytes, but its channels take {size}")
            shares.append(np.frombuffer(stream, np.uint8, size).reshape(-1, RECORD_BYTES))
        records, shift_at = _in_turn(shares), self.bias_bytes + (self.multiplier_bits + 7) // 8
        spare = 64 - 8 * self.bias_bytes
        bias = _integers(records[:, : self.bias_bytes]) << spare >> spare
        multiplier = _integers(records[:, self.bias_bytes : shift_at]) & (1 << self.multiplier_bits) - 1
        return bias, multiplier, records[:, shift_at].astype(np.int64) & 63


def _integers(columns: Array) -> Array:
    return np.asarray(columns @ (1 << 8 * np.arange(columns.shape[1], dtype=np.int64)))


def _in_turn(shares: Sequence[Array]) -> Array:
    if len(shares) == 1:
        return shares[0]
    result = np.empty((sum(map(len, shares)), *shares[0].shape[1:]), shares[0].dtype)
    for core, share in enumerate(shares):
        result[core :: len(shares)] = share
    return result
