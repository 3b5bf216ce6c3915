"""The operations that compute one product with weights made at run time, and their cycles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ethosu_backend.npus import CONFIGURATIONS
from ethosu_backend.products import operations, stand_ins
from ethosu_backend.products.operations import CONSTANTS, TABLE_BYTES, WAIT_FOR_DMAS, WAIT_FOR_KERNELS, Shape
from ethosu_backend.products.runs import FeatureMap, Matrices, Product
from ethosu_backend.products.stream import FIRST_WEIGHT_BYTE, FIRST_WEIGHT_SHIFT, HEADER_BYTES, LANES, Segment, Stream
from ethosu_backend.vela_config import VelaConfig
from ethosu_sim import Instruction, Npu
from tosa_opt.layout import round_up

_FAST_SCRATCH = 2
_SLOT = 16
"""Streams start at multiples of this, and each header is prepared in a slot of this size."""
_ZEROS, _ONES, _HEADERS = 0, _SLOT, 2 * _SLOT


@dataclass(frozen=True)
class _Pass:
    """One convolution for each product of the batch, for some of its columns. Each core has a stream of its own."""

    columns: range
    streams: Sequence[tuple[int, Stream]]
    """With their offsets in the buffer. The headers are prepared behind them."""
    convolution: stand_ins.StandIn

    @property
    def streams_end(self) -> int:
        return sum(stream.size for _, stream in self.streams)

    @property
    def segments(self) -> list[tuple[int, Segment]]:
        return [(offset, segment) for offset, stream in self.streams for segment in stream.segments]

    @property
    def size(self) -> int:
        return self.streams_end + _HEADERS + _SLOT * len(self.segments)


class Sequencer:
    """Writes the instructions for one product. `store` puts bytes among the constants, and gives their address."""

    def __init__(
        self, product: Product, tables: Sequence[bytes], config: VelaConfig, store: Callable[[bytes], int]
    ) -> None:
        self._product, self._tables, self._store, self._npu = product, tables, store, product.total.npu
        self._config = config.all_in_memory_of_scratch(is_fast=product.buffer.region == _FAST_SCRATCH)
        self._per_command = CONFIGURATIONS[config.npu][0].prices.command
        self._cycles_to_load = len(tables) * TABLE_BYTES / config.weight_bytes_per_cycle
        self.instructions: list[Instruction] = []
        self.cycles = 0.0

    def write(self) -> bool:
        """False if not even a few columns' stream fits the buffer."""
        if not (passes := self._passes()):
            return False
        self.instructions += [Instruction("DMA_WAIT", wait.parameter()) for wait in self._product.waits]
        if self._npu.keeps_tables:
            self._load_tables()
        for each in passes:
            self._prepare(each)
            for matrices in self._product.batch:
                self._write_weights(each, matrices.right)
                self._convolve(each, matrices)
        self._wait()
        return True

    def _passes(self) -> list[_Pass]:
        """The fewest whose streams fit."""
        product, granule = self._product, LANES * self._npu.weight_decoders
        room = product.buffer_bytes
        # Either order pads each row to at least this, so Vela is seldom asked about a width that cannot fit.
        row_bytes = min(round_up(product.depth, 32) * len(self._tables), 4 * round_up(product.depth, LANES))
        most = (room - 8 * _SLOT) // row_bytes // granule * granule
        while most > 0:
            width = round_up(-(-product.columns // -(-product.columns // most)), granule)
            starts = range(0, product.columns, width)
            passes = [self._pass(range(start, min(start + width, product.columns))) for start in starts]
            if all(each.size <= room for each in passes):
                return passes
            most = min(width - granule, width * 3 // 4 // granule * granule)
        return []

    def _pass(self, columns: range) -> _Pass:
        product, terms, cores = self._product, len(self._tables), self._npu.weight_decoders
        _, right, result = product.batch[0]
        found = stand_ins.convolution(self._config, product.rows, product.depth, len(columns), terms, result.bits)
        block, order = found.operation["OFM_BLK_DEPTH_M1"] + 1, found.operation.choice("KERNEL_STRIDE.order")
        form = cores * right.pixel_stride, terms, block // cores, _group(self._npu), order == "part_kernel"
        streams, offset = [], 0
        for core in range(min(cores, len(columns))):  # the cores take output channels in turn
            streams.append((offset, stream := Stream(len(columns[core::cores]), product.depth, *form)))
            offset += stream.size
        return _Pass(columns, streams, found)

    def _prepare(self, own: _Pass) -> None:
        """What is the same for the whole batch: the filler, the streams' ends, and most of each header."""
        buffer, prepared = self._product.buffer, self._product.buffer.base + own.streams_end
        headers = b"".join(segment.header.ljust(_SLOT, b"\0") for _, segment in own.segments)
        constants = bytes(_SLOT) + b"\xff" * _SLOT + headers
        self._wait()
        self._copy_bytes(FeatureMap(CONSTANTS, self._store(constants)), self._at(prepared), len(constants))
        self._wait()
        for offset, stream in own.streams:
            for part in stream.padded_parts():
                halves = FeatureMap(buffer.region, buffer.base + offset + part.start, len(part) // 2, LANES)
                self._copy(self._at(prepared + _ZEROS), halves, (2, len(part) // 2 // LANES, LANES))
            self._copy_bytes(self._at(prepared + _ONES), buffer.at(offset + stream.end), stream.size - stream.end)

    def _write_weights(self, own: _Pass, right: FeatureMap) -> None:
        base, prepared = self._product.buffer.base, self._product.buffer.base + own.streams_end + _HEADERS
        self._wait()
        if not self._npu.keeps_tables:
            self._load_tables()
        for core, (offset, stream) in enumerate(own.streams):
            first_row = right.base + (own.columns.start + core) * right.pixel_stride
            for source, target, rows, columns, length in stream.copies():
                read = FeatureMap(right.region, first_row + source, rows.source, columns.source)
                written = FeatureMap(self._product.buffer.region, base + offset + target, rows.target, columns.target)
                for term in range(stream.terms):
                    self._copy(read, written.at(term * stream.term_stride), (rows.extent, columns.extent, length), term)

        # Each segment's first weight has landed on its header's last byte. It belongs in the middle of that header.
        self._wait()
        for number, (offset, segment) in enumerate(own.segments):
            around = int.from_bytes(segment.header[FIRST_WEIGHT_BYTE : FIRST_WEIGHT_BYTE + 2], "little")
            maps = self._at(base + offset + segment.data), self._at(prepared + number * _SLOT + FIRST_WEIGHT_BYTE)
            self._add(operations.multiply_add(self._product.multiply, *maps, 1 << FIRST_WEIGHT_SHIFT, around), 0)
        self._wait()
        for number, (offset, segment) in enumerate(own.segments):
            self._copy_bytes(self._at(prepared + number * _SLOT), self._at(base + offset + segment.start), HEADER_BYTES)

    def _convolve(self, own: _Pass, matrices: Matrices) -> None:
        product, (left, _, result) = self._product, matrices
        records = operations.scale_record(product.total) * own.streams[0][1].outputs
        first, length = self._store(records), round_up(len(records), _SLOT)
        streams = [(product.buffer.at(offset), stream.size) for offset, stream in own.streams]
        streams += [(product.buffer, 0)] * (self._npu.weight_decoders - len(streams))
        maps = left, result.at(own.columns.start * result.bits // 8)
        sizes = len(self._tables), product.rows, product.depth, len(own.columns)
        like = own.convolution.operation
        self._wait()
        convolution = operations.convolve(like, product.total, maps, sizes, streams, range(first, first + length))
        self._add(convolution, own.convolution.cycles)

    def _load_tables(self) -> None:
        tables = b"".join(self._tables)
        self._wait()
        self._add(
            operations.load_tables(self._store(tables), self._npu.table_address, len(tables)), self._cycles_to_load
        )
        self.instructions.append(WAIT_FOR_DMAS)

    def _copy(self, source: FeatureMap, target: FeatureMap, shape: Shape, slot: int | None = None) -> None:
        costs = stand_ins.copy_costs(self._config)
        padded = round_up(shape[0], 2 if self._npu.macs >= 256 else 1) * round_up(shape[1], 2) * LANES
        self._add(operations.copy(costs.operation, source, target, shape, slot), padded * costs.per_byte)

    def _copy_bytes(self, source: FeatureMap, target: FeatureMap, size: int) -> None:
        run = next(run for run in range(LANES, 0, -1) if size % run == 0)
        self._copy(replace(source, pixel_stride=run), replace(target, pixel_stride=run), (1, size // run, run))

    def _wait(self) -> None:
        """For all kernels, whose latency is then no longer hidden."""
        if self.instructions[-1:] != [WAIT_FOR_KERNELS]:
            self._add(WAIT_FOR_KERNELS, stand_ins.copy_costs(self._config).latency)

    def _add(self, instruction: Instruction, cycles: float) -> None:
        self.instructions.append(instruction)
        self.cycles += cycles + self._per_command

    def _at(self, address: int) -> FeatureMap:
        return FeatureMap(self._product.buffer.region, address)


def _group(npu: Npu) -> int:
    """The output channels that are computed in the same cycle."""
    return 4 if npu.macs == 32 else 8
