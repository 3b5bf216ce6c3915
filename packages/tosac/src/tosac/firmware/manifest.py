"""What a firmware folder offers: its C functions, and the types of their ports. It is kept there as JSON."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, Field, NonNegativeInt, StringConstraints, TypeAdapter, ValidationError

from exir_schema import ScalarType
from tosac.c_header import Method, method_keys
from tosac.c_text import identifier
from tosac.errors import TosacError
from tosac.names import FORWARD
from tosac.options import RUNTIMES

MANIFEST = "firmware.json"
_VERSION = 2
# With one of these names, the folder's header would hide one of the C library's, or its functions the driver's.
_TAKEN = re.compile(
    r"assert|complex|ctype|endian|errno|et|ethosu(_.*)?|executorch|features|fenv|float|inttypes|limits|locale|malloc"
    r"|tosac(_.*)?|board|math|memory|newlib|pthread|reent|sched|setjmp|signal|std[a-z]+|strings?|threads|time|unistd|wchar|wctype"
)
_C_TYPES = {"float32": "float", "float64": "double", "bool": "bool", "float16": "uint16_t", "bfloat16": "uint16_t"}
_C_TYPES |= {"complex64": "float", "complex128": "double"}
_DTYPES = r"bool|u?int(8|16|32|64)|b?float16|float32|float64|complex64|complex128"

_Identifier: TypeAlias = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
_FileName: TypeAlias = Annotated[str, StringConstraints(pattern=r"^\w+\.\w+$")]
_Dtype: TypeAlias = Annotated[str, StringConstraints(pattern=f"^({_DTYPES})$")]
_Runtime: TypeAlias = Annotated[str, StringConstraints(pattern=f"^({'|'.join(RUNTIMES)})$")]


@dataclass(frozen=True)
class CPort:
    """`function` gives its address."""

    name: str
    shape: tuple[NonNegativeInt, ...]
    dtype: _Dtype
    scale: float | None
    zero_point: int | None
    function: _Identifier

    @property
    def size(self) -> int:
        return math.prod(self.shape) * ScalarType.from_dtype_name(self.dtype).itemsize

    @property
    def c_type(self) -> str:
        return c_type(self.dtype)


@dataclass(frozen=True)
class CMethod:
    """`prefix` starts the names of its functions and constants."""

    name: str
    prefix: _Identifier
    inputs: tuple[CPort, ...]
    outputs: tuple[CPort, ...]


@dataclass(frozen=True)
class Manifest:
    """`name` starts every C name. `ram` is all that the firmware needs, but for its stack."""

    name: _Identifier
    runtime: _Runtime
    target: str
    methods: Annotated[tuple[CMethod, ...], Field(min_length=1)]
    ram: NonNegativeInt = 0
    overlap_io: bool = True
    """Whether writing an input may destroy an output."""
    files: Mapping[_FileName, str | None] = field(default_factory=dict)
    """What tosac wrote beside the manifest, with the SHA-256 of each where it is known."""

    @property
    def main(self) -> CMethod:
        """The method that the plain `run` calls."""
        return next((method for method in self.methods if method.name == FORWARD), self.methods[0])

    @property
    def source(self) -> str:
        return f"{self.name}.c" if self.runtime == "none" else f"{self.name}.cpp"

    @property
    def templates(self) -> dict[str, str]:
        """The files that such a firmware has, each with the template that it is made from."""
        common = {f"{self.name}.h": "api.h", "CMakeLists.txt": "CMakeLists.txt", "README.md": "README.md"}
        stock = {
            self.source: "executorch.cpp",
            "executorch.cmake": "executorch.cmake",
            "tosac_unboxing.h": "unboxing.h",
        }
        return common | ({self.source: "plain.c"} if self.runtime == "none" else stock)

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)}, indent=2) + "\n"


class _Versioned(BaseModel):
    version: Literal[1, 2]


_SCHEMA = TypeAdapter(Manifest)


def c_type(dtype: str) -> str:
    """A half-precision value is given as its bits, and a complex one as two real ones."""
    return _C_TYPES.get(dtype, f"{dtype}_t")


def describe(folder_name: str, runtime: str, target: str, methods: Sequence[Method]) -> Manifest:
    name = identifier(folder_name)
    name = f"model_{name}" if _TAKEN.fullmatch(name) else name
    prefixes = [name] if len(methods) == 1 else [f"{name}_{key}" for key in method_keys(methods)]
    described = []
    for method, prefix in zip(methods, prefixes, strict=True):
        inputs, outputs = (
            tuple(
                CPort(port.name, tuple(port.shape), port.dtype, port.scale, port.zero_point, f"{prefix}_{side}_{index}")
                for index, port in enumerate(ports)
            )
            for side, ports in (("input", method.inputs), ("output", method.outputs))
        )
        described.append(CMethod(method.name, prefix, inputs, outputs))
    return Manifest(name, runtime, target, tuple(described))


def read_manifest(folder: Path, remedy: str = "Name a folder that --firmware wrote, or write a new one") -> Manifest:
    path = folder / MANIFEST
    try:
        text = path.read_bytes()
        version, manifest = _Versioned.model_validate_json(text).version, _SCHEMA.validate_json(text, strict=True)
    except OSError as error:
        raise TosacError(f"Cannot read {path}: {error.strerror}. {remedy}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = f"{'.'.join(map(str, first['loc']))!a}: " if first["loc"] else ""
        raise TosacError(f"{path} is damaged, or from a newer tosac ({where}{first['msg']}). {remedy}.") from error
    return replace(manifest, files=dict.fromkeys(manifest.templates)) if version == 1 else manifest
