"""The delegates that are C for the CPU. cortex-m-backend's README describes their payloads."""

import json
import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain, repeat, takewhile
from typing import Annotated

from pydantic import BaseModel, NonNegativeInt, StringConstraints

from exir_firmware.errors import FirmwareError
from exir_schema import BackendDelegate, ExecutionPlan, Program, ScalarType

CORTEX_M_BACKEND = "CortexMBackend"
_HEADER = struct.Struct("<4s4I12x")
_MAGIC, _VERSION = b"CMCP", 1
_NUMBER = struct.Struct("<I12x")


class _Port(BaseModel):
    offset: NonNegativeInt
    shape: list[NonNegativeInt]
    dtype: Annotated[str, StringConstraints(pattern=r"^(bool|int(8|16|32|64)|float(16|32))$")]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * ScalarType.from_dtype_name(self.dtype).itemsize


class CDelegate(BaseModel):
    """The function `entry` takes the constants, and a scratch in which its ports lie."""

    constants: bytes = b""
    scratch_size: int = 0
    core: str
    entry: Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
    source: str
    inputs: list[_Port]
    outputs: list[_Port]
    has_floats: bool
    needs_libm: bool
    layers: list[str]
    origins: list[str] = []
    """The user's name for each layer, which may be any text."""
    files: dict[Annotated[str, StringConstraints(pattern=r"^kernel_[a-z0-9_]+\.c$")], str] = {}
    """The user's own functions that `source` calls."""

    @property
    def file(self) -> str:
        return f"{self.entry}.c"

    @property
    def names(self) -> tuple[str, ...]:
        """Each layer's origin, or else its own name. Half a surrogate pair is replaced: a manifest cannot hold it."""
        names = (origin or layer for layer, origin in zip(self.layers, chain(self.origins, repeat("")), strict=False))
        return tuple(name.encode(errors="replace").decode() for name in names)


def c_delegate_of(program: Program, delegate: BackendDelegate) -> CDelegate:
    data = program.delegate_data(delegate)
    try:
        magic, version, constants_size, scratch_size, description_size = _HEADER.unpack_from(data)
        if (magic, version) != (_MAGIC, _VERSION):
            raise FirmwareError("A Cortex-M delegate of the program is damaged, or from a newer tosac.")
        end = _HEADER.size + constants_size
        described = _described(bytes(data[end : end + description_size]))
    except (struct.error, zlib.error, ValueError) as error:
        raise FirmwareError("A Cortex-M delegate of the program is damaged. Compile the model again.") from error
    return described.model_copy(update={"constants": bytes(data[_HEADER.size : end]), "scratch_size": scratch_size})


@lru_cache(maxsize=256)
def _described(description: bytes) -> CDelegate:
    return CDelegate.model_validate(json.loads(zlib.decompress(description)))


def c_delegates(program: Program) -> Iterator[CDelegate]:
    delegates = (delegate for plan in program.execution_plan for delegate in plan.delegates)
    return (c_delegate_of(program, delegate) for delegate in delegates if delegate.id == CORTEX_M_BACKEND)


def number_of(program: Program, plan: ExecutionPlan, index: int) -> int:
    """The place of one of the method's delegates among `c_delegates`."""
    earlier = [d for other in takewhile(lambda p: p is not plan, program.execution_plan) for d in other.delegates]
    return sum(delegate.id == CORTEX_M_BACKEND for delegate in [*earlier, *plan.delegates[:index]])


def user_files(delegates: Iterable[CDelegate], own_source: str) -> dict[str, bytes]:
    """The files with the user's functions, each once. None may have the name of the firmware's `own_source`."""
    files: dict[str, str] = {}
    for name, source in (file for delegate in delegates for file in delegate.files.items()):
        if files.setdefault(name, source) != source:
            raise FirmwareError(f"The program has two different sources for {name}. Give each function its own name.")
    if own_source in files:
        raise FirmwareError(
            f"One of the program's functions is in {own_source}. Give the firmware's folder another name."
        )
    return {name: source.encode() for name, source in files.items()}


def for_stock_runtime(program: Program, backend: str) -> Program:
    """A copy whose C delegates belong to `backend`. A payload is its number in 16 bytes, and then its constants.

    Their source is compiled into the firmware, so the rest would only waste flash. Each folder has its own back end.
    """
    copy, numbered = replace(program, segments=list(program.segments)), enumerate(c_delegates(program))

    def moved(delegate: BackendDelegate) -> BackendDelegate:
        if delegate.id != CORTEX_M_BACKEND:
            return delegate
        number, found = next(numbered)
        return replace(delegate, id=backend, processed=copy.add_delegate_data(_NUMBER.pack(number) + found.constants))

    copy.execution_plan = [replace(p, delegates=list(map(moved, p.delegates))) for p in program.execution_plan]
    return copy
