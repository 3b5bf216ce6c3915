"""What a firmware folder offers: its C functions, and the types of their ports. It is kept there as JSON."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from exir_schema import ScalarType
from tosac.c_header import Method, method_keys
from tosac.c_text import identifier
from tosac.errors import TosacError, choose
from tosac.names import FORWARD
from tosac.targets import Target

MANIFEST = "firmware.json"
RUNTIMES = ("executorch", "none")
_VERSION = 1
# With one of these names, the folder's header would hide one of the C library's, or its functions the driver's.
_TAKEN = re.compile(
    r"assert|complex|ctype|endian|errno|et|ethosu(_.*)?|executorch|features|fenv|float|inttypes|limits|locale|malloc"
    r"|tosac(_.*)?|board|math|memory|newlib|pthread|reent|sched|setjmp|signal|std[a-z]+|strings?|threads|time|unistd|wchar|wctype"
)
_C_TYPES = {"float32": "float", "float64": "double", "bool": "bool", "float16": "uint16_t", "bfloat16": "uint16_t"}
_C_TYPES |= {"complex64": "float", "complex128": "double"}


@dataclass(frozen=True)
class CPort:
    """`function` gives its address."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None
    zero_point: int | None
    function: str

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
    prefix: str
    inputs: tuple[CPort, ...]
    outputs: tuple[CPort, ...]


@dataclass(frozen=True)
class Manifest:
    """`name` starts every C name. `ram` is all that the firmware needs, but for its stack."""

    name: str
    runtime: str
    target: str
    methods: tuple[CMethod, ...]
    ram: int = 0

    @property
    def main(self) -> CMethod:
        """The method that the plain `run` calls."""
        return next((method for method in self.methods if method.name == FORWARD), self.methods[0])

    @property
    def source(self) -> str:
        return f"{self.name}.c" if self.runtime == "none" else f"{self.name}.cpp"

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)}, indent=2) + "\n"


def check_firmware(target: Target, runtime: str) -> str:
    """The runtime's own spelling."""
    if target.backend and not target.npu:
        raise TosacError(f"Firmware is for a Cortex-M, which cannot run {target.name}. Pick an Ethos-U, or portable.")
    return choose("runtime", runtime, RUNTIMES)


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


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
        if fields.pop("version") != _VERSION:
            raise ValueError("a newer tosac wrote it")
        methods = []
        for method in fields.pop("methods"):
            inputs, outputs = (
                tuple(CPort(**port | {"shape": tuple(port["shape"])}) for port in method[side])
                for side in ("inputs", "outputs")
            )
            methods.append(CMethod(method["name"], method["prefix"], inputs, outputs))
        manifest = Manifest(**fields, methods=tuple(methods))
        ports = [port for method in methods for port in (*method.inputs, *method.outputs)]
        names = [manifest.name, manifest.main.prefix, *(m.prefix for m in methods), *(port.function for port in ports)]
        if any(name != identifier(name) for name in names) or any(port.size < 0 for port in ports):
            raise ValueError("it has a name that is no C identifier, or a negative size")
    except OSError as error:
        raise TosacError(f"Cannot read {path}: {error.strerror}. Name a folder that --firmware wrote.") from error
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise TosacError(f"Cannot use {path}: {error}. Write the folder again with --firmware.") from error
    return manifest
