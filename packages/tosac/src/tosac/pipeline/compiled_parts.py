"""One method with its delegates compiled, before it is linked into a program."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from arm_passes import Format, LoweredProgram, Origin, Program
from exir_schema import FORWARD
from tosa_opt import Partition
from tosac.build import Body

_NAMED_STAGES = 4


@dataclass(frozen=True, eq=False)
class CompiledParts:
    """A lowered method, and a partition for each of its delegates."""

    name: str
    lowered: LoweredProgram
    partitions: list[Partition]
    for_host: Callable[[], Program]
    """Gives the lowered program with only calls that ExecuTorch has kernels for."""
    repeats_weights: bool

    @property
    def origins(self) -> dict[str, Origin]:
        """Which of the user's operators each location in a graph stands for."""
        return {placement.name: placement.origin for placement in self.lowered.placements}

    def body(self) -> Body:
        return Body(self.for_host(), [partition.payload for partition in self.partitions], self.repeats_weights)

    def constant_methods(self, name: str) -> dict[str, int | float]:
        """The encodings of the ports, under the names that ExecuTorch's own integer I/O uses."""
        methods: dict[str, int | float] = {}
        prefix = "" if name == FORWARD else f"{name}_"
        for side, formats in ("input", self.lowered.inputs), ("output", self.lowered.outputs):
            for index, form in enumerate(formats):
                if form.encoding is not None:
                    names = (f"{prefix}{side}{index}_{key}" for key in ("scale", "zp", "quant_min", "quant_max"))
                    methods |= zip(names, form.parameters[:4], strict=True)
        return methods

    def stored(self, sample: Sequence[Tensor]) -> list[Tensor]:
        """The model's inputs as the program takes them."""
        return list(map(Format.store, self.lowered.inputs, sample))

    def repairs(self) -> list[str]:
        origins = self.origins
        repairs = (repair for partition in self.partitions for repair in partition.repairs)
        return [f"{origins.get(repair.location, repair.location)}: {repair}" for repair in repairs]

    def tiling_notes(self) -> Iterator[str]:
        origins, stages = self.origins, []
        for first, last, tiles in (stage for partition in self.partitions for stage in partition.tiled):
            names = dict.fromkeys(each.module or each.operator for each in map(origins.get, (first, last)) if each)
            stages.append(f"{' to '.join(names)} in {tiles} tiles")
        if stages:
            more = f"; and {len(stages) - _NAMED_STAGES} more" if len(stages) > _NAMED_STAGES else ""
            yield f"To fit the memory, these stages are tiled: {'; '.join(stages[:_NAMED_STAGES])}{more}."
