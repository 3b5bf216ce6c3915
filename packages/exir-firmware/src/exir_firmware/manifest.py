"""What a firmware folder offers: its C functions, and the types of their ports. It is kept there as JSON."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, Field, NonNegativeInt, StringConstraints, TypeAdapter, ValidationError

from exir_firmware.c_text import identifier
from exir_firmware.errors import FirmwareError
from exir_firmware.hardware.placement import Placement
from exir_firmware.hardware.ports import NpuPorts
from exir_firmware.names import RESET
from exir_firmware.signatures import MethodSignature, Port
from exir_schema import FORWARD, ScalarType, StrPath, expanded

MANIFEST = "firmware.json"
RUNTIMES = ("executorch", "none")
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
_FileName: TypeAlias = Annotated[str, StringConstraints(pattern=r"^((zephyr|example)/)?\w+(\.\w+)*$")]
_Dtype: TypeAlias = Annotated[str, StringConstraints(pattern=f"^({_DTYPES})$")]
_Runtime: TypeAlias = Annotated[str, StringConstraints(pattern=f"^({'|'.join(RUNTIMES)})$")]


@dataclass(frozen=True)
class CPort(Port):
    """A port whose address the C `function` gives."""

    shape: tuple[NonNegativeInt, ...]
    dtype: _Dtype
    function: _Identifier = field(kw_only=True)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * ScalarType.from_dtype_name(self.dtype).itemsize

    @property
    def c_type(self) -> str:
        return c_type(self.dtype)


@dataclass(frozen=True)
class CMethod:
    """A method in C. `prefix` starts the names of its functions and constants."""

    name: str
    prefix: _Identifier
    inputs: tuple[CPort, ...]
    outputs: tuple[CPort, ...]


@dataclass(frozen=True)
class Manifest:
    """The description of a firmware folder. `name` starts every C name, and `ram` is all but the stack."""

    name: _Identifier
    runtime: _Runtime
    target: str
    methods: Annotated[tuple[CMethod, ...], Field(min_length=1)]
    ram: NonNegativeInt = 0
    overlap_io: bool = True
    """Whether writing an input may destroy an output."""
    files: Mapping[_FileName, str | None] = field(default_factory=dict)
    """What tosac wrote beside the manifest, with the SHA-256 of each where it is known."""
    npu: Annotated[str, StringConstraints(pattern=r"^ethos-u[568]5-\d+$")] | None = None
    """The Ethos-U that the program runs on, if any."""
    cpu: Annotated[str, StringConstraints(pattern=r"^cortex-m\d+(plus)?$")] | None = None
    """The core of its board, or the one that its delegates were compiled for."""
    delegate_sources: tuple[_FileName, ...] = ()
    user_sources: tuple[_FileName, ...] = ()
    """The files with the user's own functions, which the delegates call."""
    layers: tuple[tuple[str, ...], ...] = ()
    """For each delegate that is C, in the program's order, the names of its layers. They may be any text."""
    ports: NpuPorts | None = None
    placement: Placement | None = None
    areas: Mapping[_Identifier, NonNegativeInt] = field(default_factory=dict)
    """The bytes of each of its arrays, such as `program` and `samples`."""
    is_replaceable: bool = False
    """Whether the program is the `program_file`, and not a part of the source."""

    @property
    def main(self) -> CMethod:
        """The method that the plain `run` calls."""
        return next((method for method in self.methods if method.name == FORWARD), self.methods[0])

    def method(self, name: str | None = None) -> CMethod:
        """The method of that name, or else the main one."""
        methods = {method.name: method for method in self.methods}
        if name is not None and name not in methods:
            raise FirmwareError(f"The firmware has no method {name!r}. It has {', '.join(methods)}.")
        return self.main if name is None else methods[name]

    @property
    def has_bounded_ports(self) -> bool:
        return any(port.is_bounded for method in self.methods for port in (*method.inputs, *method.outputs))

    @property
    def source(self) -> str:
        return f"{self.name}.c" if self.runtime == "none" else f"{self.name}.cpp"

    @property
    def program_file(self) -> str:
        return f"{self.name}.bin"

    @property
    def sources(self) -> tuple[str, ...]:
        return self.source, *self.delegate_sources, *self.user_sources

    @property
    def templates(self) -> dict[str, str]:
        """The files that such a firmware has, each with the template that it is made from."""
        common = {f"{self.name}.h": "api.h", "CMakeLists.txt": "CMakeLists.txt", "README.md": "README.md"}
        stock = {
            self.source: "executorch.cpp",
            "executorch.cmake": "executorch.cmake",
            "tosac_unboxing.h": "unboxing.h",
        }
        plain = {self.source: "replaceable.c" if self.is_replaceable else "plain.c"}
        return common | (plain if self.runtime == "none" else stock)

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)}, indent=2) + "\n"


class _Versioned(BaseModel):
    """The part of a manifest that says how to read the rest."""

    version: Literal[1, 2]


_SCHEMA = TypeAdapter(Manifest)


def c_type(dtype: str) -> str:
    """The C type of an element. A half-precision value is given as its bits, and a complex one as two real ones."""
    return _C_TYPES.get(dtype, f"{dtype}_t")


def method_keys(methods: Sequence[MethodSignature]) -> Iterator[str]:
    """A distinct identifier for each method."""
    taken = {RESET}
    for index, method in enumerate(methods):
        key = identifier(method.name)
        while key in taken and method.name != RESET:
            key += f"_{index}"
        taken.add(key)
        yield key


def describe(folder_name: str, runtime: str, target: str, methods: Sequence[MethodSignature]) -> Manifest:
    name = identifier(folder_name)
    name = f"model_{name}" if _TAKEN.fullmatch(name) else name
    prefixes = [name] if len(methods) == 1 else [f"{name}_{key}" for key in method_keys(methods)]
    described = []
    for method, prefix in zip(methods, prefixes, strict=True):
        inputs, outputs = (
            tuple(
                CPort(**vars(replace(p, shape=tuple(p.shape))), function=f"{prefix}_{side}_{index}")
                for index, p in enumerate(ports)
            )
            for side, ports in (("input", method.inputs), ("output", method.outputs))
        )
        described.append(CMethod(method.name, prefix, inputs, outputs))
    return Manifest(name, runtime, target, tuple(described))


def read_manifest(folder: StrPath, remedy: str = "Name a folder that --firmware wrote, or write a new one") -> Manifest:
    """The description of the firmware in that folder. `remedy` ends the error's message if there is none."""
    path = expanded(folder) / MANIFEST
    try:
        text = path.read_bytes()
        version, manifest = _Versioned.model_validate_json(text).version, _SCHEMA.validate_json(text, strict=True)
    except OSError as error:
        raise FirmwareError(f"Cannot read {path}: {error.strerror}. {remedy}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = f"{'.'.join(map(str, first['loc']))!a}: " if first["loc"] else ""
        raise FirmwareError(f"{path} is damaged, or from a newer tosac ({where}{first['msg']}). {remedy}.") from error
    return replace(manifest, files=dict.fromkeys(manifest.templates)) if version == 1 else manifest
