"""The values that back ends take and return: budgets, estimates, payloads and partitions."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from tosa_opt.naming import value_behind
from tosa_spec import Graph, Op, Value, read_graph

DIGEST_KEY = "tosa_digest"


@dataclass(frozen=True)
class Budget:
    """The bytes of working memory that one graph may use, and what else to aim for."""

    scratch: int | None = None
    fast_scratch: int | None = None
    """The SRAM that caches the scratch, on a system that keeps the scratch in a slower memory."""
    optimize: str = "performance"
    """Or "size", for the least working memory."""
    fast_weights: bool = True
    """Whether weights may be stored uncompressed, where the device then reads them faster."""
    exact: bool = field(default=False, kw_only=True)
    """Whether a repair must keep every bit. Otherwise it may change a result's last one."""
    buffers_weights: bool = field(default=True, kw_only=True)
    """Whether weights may be fetched into SRAM ahead of use. They are then stored in slices that suit one schedule."""


NO_LIMITS = Budget()


@dataclass(frozen=True)
class System:
    """The hardware that a back end's estimates are for."""

    macs_per_cycle: int
    system_config: str
    memory_mode: str
    weights_memory: str
    has_fast_scratch: bool
    has_fast_weights: bool = False
    """Whether it stores some weights uncompressed, if the budget allows."""
    ports: tuple[int, int, int] | None = None
    """The bus ports by which it reaches the weights, the scratch and the fast scratch."""


@dataclass(frozen=True)
class LayerEstimate:
    """One operation of the device. `name` starts with that of the TOSA value which it writes."""

    name: str
    operator: str
    cycles: int
    macs: int
    sram: int


@dataclass(frozen=True)
class TensorUse:
    """Where a tensor lies in one of the back end's arenas, and from which step to which."""

    name: str
    memory: str
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Estimate:
    """What one call of a payload costs. Sizes are bytes."""

    cycles: int
    macs: int = 0
    seconds: float = 0
    sram: int = 0
    flash: int = 0
    """Weights and commands."""
    scratch: int = 0
    fast_scratch: int = 0
    layers: tuple[LayerEstimate, ...] = ()
    tensors: tuple[TensorUse, ...] = ()
    notes: tuple[str, ...] = ()
    """How a part of it was made, where that is not the usual way."""

    def excess(self, budget: Budget) -> int:
        pairs = (self.scratch, budget.scratch), (self.fast_scratch, budget.fast_scratch)
        return sum(max(used - limit, 0) for used, limit in pairs if limit is not None)


@dataclass(frozen=True)
class Payload:
    """What a delegate carries in a program. `backend` is the name under which the runtime knows its executor."""

    backend: str
    data: bytes
    compile_specs: Mapping[str, bytes] = field(default_factory=dict)
    copies_inputs: bool = False
    """Whether a call copies its inputs before it starts, so that an output may take an input's place."""
    flash: int | None = None
    """About the bytes that firmware stores in the place of `data`, if that is source code."""


class SharedConstants(NamedTuple):
    """Payloads that find their constants in a program's named data, and that data by its key."""

    payloads: list[Payload]
    data: Mapping[str, bytes]


class Repair(NamedTuple):
    """An operator that had to be written another way before the payload computed the graph."""

    location: str
    op: Op
    form: str
    reason: str

    def __str__(self) -> str:
        return f"its {self.op.name} is written {self.form}, since {self.reason}"


class TiledStage(NamedTuple):
    """A run of operators that is computed in tiles, by the locations of its first and its last."""

    first: str
    last: str
    tiles: int


@dataclass(frozen=True, eq=False)
class Partition:
    """A compiled graph. `tosa` is the file that the back end compiled, and `graph` is that file's graph."""

    tosa: bytes
    graph: Graph
    payload: Payload
    estimate: Estimate | None = None
    budget: Budget = NO_LIMITS
    """The budget that it was compiled under."""
    repairs: tuple[Repair, ...] = ()
    tiled: tuple[TiledStage, ...] = ()
    is_verified: bool = False

    def sram_by_value(self) -> dict[Value, int]:
        """The SRAM that is in use while the estimate's layers write each value."""
        values = {value.name: value for operator in self.graph.operators for value in operator.outputs}
        usage: dict[Value, int] = {}
        for layer in self.estimate.layers if self.estimate else ():
            if value := values.get(value_behind(layer.name)):
                usage[value] = max(usage.get(value, 0), layer.sram)
        return usage

    def __getstate__(self) -> dict[str, object]:
        """A graph is too deep for pickle, and `tosa` holds it already."""
        return vars(self) | {"graph": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, graph=read_graph(cast(bytes, state["tosa"])))


def tosa_digest(tosa: bytes) -> bytes:
    """The compile spec, under `DIGEST_KEY`, that ties a payload to the TOSA file it was compiled from."""
    return hashlib.sha256(tosa).hexdigest()[:16].encode()
