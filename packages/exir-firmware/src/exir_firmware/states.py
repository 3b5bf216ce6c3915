"""Where a program's states lie in its arenas, and what a reset writes there."""

from typing import NamedTuple

from exir_firmware.constants import Constants
from exir_firmware.names import MARK, TOKEN
from exir_schema import Program, Tensor


class Place(NamedTuple):
    """A run of bytes in an arena."""

    arena: int
    offset: int
    size: int

    @staticmethod
    def of(tensor: Tensor) -> "Place | None":
        """Where the tensor lies, or None for a constant."""
        planned = tensor.allocation_info
        return Place(planned.memory_id, planned.memory_offset, tensor.nbytes) if planned else None


def initial_states(program: Program) -> dict[Place, bytes | None]:
    """The initial value of each state, or None if the program fills it itself when it finds its mark cleared."""
    found: dict[Place, bytes | None] = {}
    for plan in program.execution_plan:
        for index, tensor in enumerate(value.val for value in plan.values):
            if not isinstance(tensor, Tensor) or index in plan.inputs or (place := Place.of(tensor)) is None:
                continue
            if tensor.has_data or tensor.name == MARK:
                found[place] = bytes(program.tensor_data(tensor) or place.size)
            elif tensor.name:
                found.setdefault(place, None)
    return found


def token_of(program: Program) -> Place | None:
    """The state that shows that the others are in use, if there are any."""
    return next((Place.of(tensor) for tensor in program.tensors() if tensor.name == TOKEN), None)


def restore(address: str, data: bytes, constants: Constants) -> str:
    """The C statement that gives a state its initial value."""
    if len(set(data)) <= 1:
        return f"memset({address}, {max(data, default=0)}, {len(data)});"
    return f"memcpy({address}, {constants.add(data)}, {len(data)});"
