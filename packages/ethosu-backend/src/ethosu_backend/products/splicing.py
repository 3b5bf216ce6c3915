"""Replaces each of Vela's products in a command stream, where weights made at run time are faster."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ethosu_backend.products.operations import CONSTANTS, TABLE_BYTES, WAIT_FOR_DMAS, load_tables
from ethosu_backend.products.runs import Product, product_ending_at
from ethosu_backend.products.sequence import Sequencer
from ethosu_backend.products.terms import Factors, term_tables
from ethosu_backend.vela import VelaOutput
from ethosu_backend.vela_config import VelaConfig
from ethosu_sim import Instruction, Issue, Splice, StreamEditor
from tosa_opt import BackendRejected
from tosa_spec import Graph

OPERATOR = "MatMul with run-time weights"
METHOD = (
    "Products with weights made at run time count Vela's estimate for a convolution of their shape, for the copies "
    "that reorder the weights, and for each wait between them."
)

_VELAS_OPERATOR = "MatMul"
_KERNELS = ("CONV", "DEPTHWISE", "POOL", "ELEMENTWISE")
_ALIGNMENT, _SLOTS = 16, 8
_FEWEST_CYCLES = 1000  # less than loading a table and waiting five times


class _Constants:
    """Vela's weights, and behind them one copy of each new constant."""

    def __init__(self, weights: bytes) -> None:
        self._parts, self._size, self._addresses = [weights], len(weights), dict[bytes, int]()

    def store(self, data: bytes) -> int:
        if data not in self._addresses:
            gap = -self._size % _ALIGNMENT
            self._addresses[data] = self._size + gap
            self._parts.append(bytes(gap) + data + bytes(-len(data) % _ALIGNMENT))
            self._size += len(self._parts[-1])
        return self._addresses[data]

    def __bytes__(self) -> bytes:
        return b"".join(self._parts)


def with_runtime_weights(output: VelaOutput, graph: Graph, config: VelaConfig) -> VelaOutput:
    """The same bits from the same memory. A product that would not get faster, or has no room, stays as it is."""
    layers = list(output.estimate.layers)
    costly = {n for n, each in enumerate(layers) if each.operator == _VELAS_OPERATOR and each.cycles > _FEWEST_CYCLES}
    if not costly:
        return output
    editor, constants, factors = StreamEditor(output.commands), _Constants(output.weights), Factors(graph)
    offsets, tables = [each.offset for each in editor.operations], _TableUses(editor.operations)
    splices, saved, start = list[Splice](), Counter[int](), 0
    for layer, end in output.layer_ends:
        last = bisect_left(offsets, end)
        product = product_ending_at(editor.operations, start, last) if layer in costly else None
        start = last + 1
        if product is None:
            continue
        terms = term_tables(product.batch[0].right.zero_point, factors.values(layers[layer].name))
        before = layers[layer].cycles * product.macs // max(layers[layer].macs, product.macs)
        if (reloads := tables.reloads(product, len(terms) * TABLE_BYTES)) is None:
            continue
        # A trial stores nothing, so that a product which stays costs no flash.
        if not _write(trial := Sequencer(product, terms, config, lambda _: 0)):
            continue
        reloaded = sum(int(each.settings.get("DMA_LEN", 0)) for each in reloads)
        if (after := round(trial.cycles + reloaded / config.weight_bytes_per_cycle)) < before:
            _write(sequencer := Sequencer(product, terms, config, constants.store))
            splices.append(Splice(product.positions, sequencer.instructions + reloads))
            saved[layer] += before - after
    if not splices:
        return output

    for layer, cycles in saved.items():
        layers[layer] = replace(layers[layer], operator=OPERATOR, cycles=layers[layer].cycles - cycles)
    commands, weights, total = editor.spliced(splices), bytes(constants), output.estimate.cycles - saved.total()
    estimate = replace(
        output.estimate,
        cycles=total,
        seconds=total / config.clock_hz,
        flash=len(commands) + len(weights),
        layers=tuple(layers),
        notes=(METHOD,),
    )
    return replace(output, commands=commands, weights=weights, estimate=estimate, layer_ends=())


def _write(sequencer: Sequencer) -> bool:
    try:
        return sequencer.write()
    except BackendRejected:  # Vela would split the convolution, or cannot compile it
        return False


class _TableUses:
    """Where a stream loads tables and where it uses them. Vela expects a table to outlast a product."""

    def __init__(self, operations: Sequence[Issue]) -> None:
        self._events = [(place, each) for place, each in enumerate(operations) if _table_bytes(each)]

    def reloads(self, product: Product, overwritten: int) -> list[Instruction] | None:
        """For the overwritten tables that are used again. None if one did not come from the constants."""
        npu = product.total.npu
        lost = range(npu.table_address, npu.table_address + (overwritten if npu.keeps_tables else _SLOTS * TABLE_BYTES))
        earlier = [each for place, each in self._events if place < product.positions.start]
        later = [each for place, each in self._events if place >= product.positions.stop]
        needed = [load for load in _resident(earlier) if _overlap(_table_bytes(load), lost) and _is_used(load, later)]
        if any(load["DMA_SRC_REGION.region"] != CONSTANTS for load in needed):
            return None
        loads = [load_tables(load["DMA_SRC"], load["DMA_DST"], load["DMA_LEN"]) for load in needed]
        return [*loads, WAIT_FOR_DMAS] if loads else []


def _table_bytes(operation: Issue) -> range:
    """The bytes of the NPU's RAM that a DMA loads, or the first slot of a kernel's table."""
    if operation.name == "DMA_START" and operation["DMA_DST_REGION.place"]:
        return range(operation["DMA_DST"], operation["DMA_DST"] + operation["DMA_LEN"])
    if operation.name in _KERNELS and (function := operation.choice("ACTIVATION.function")).startswith("table"):
        start = operation.npu.table_address + int(function[-1]) * TABLE_BYTES
        return range(start, start + TABLE_BYTES)
    return range(0)


def _resident(events: Sequence[Issue]) -> Iterator[Issue]:
    newer: list[range] = []
    for load in (each for each in reversed(events) if each.name == "DMA_START"):
        if not any(_overlap(_table_bytes(load), each) for each in newer):
            yield load
        if _table_bytes(load) not in newer:
            newer.append(_table_bytes(load))


def _is_used(load: Issue, events: Sequence[Issue]) -> bool:
    following = next((each for each in events if _overlap(_table_bytes(each), _table_bytes(load))), None)
    return following is not None and following.name != "DMA_START"


def _overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop
