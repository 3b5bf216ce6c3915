"""A step is one C function. A unit is the file that holds them, with what they share."""

from dataclasses import dataclass, field
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from cortex_m_backend.cores import Core, Isa
from cortex_m_backend.tensors import STORAGE, Buffer, Tensor
from tosa_opt.layout import round_up
from tosa_spec import DType, Op

KERNEL_PREFIX = "kernel_"


class Overlap(NamedTuple):
    """A step's result may overwrite an operand if it starts at least `lead` bytes lower, or `or_same` at its start."""

    lead: int
    or_same: bool = False


@dataclass(eq=False)
class Step:
    """The body of a function, and the tensors to which the pointers in it point. `name` is that of its TOSA value."""

    name: str
    op: Op
    body: str = ""
    reads: dict[str, Tensor] = field(default_factory=dict)
    writes: dict[str, Tensor] = field(default_factory=dict)
    overlaps: dict[Buffer, Overlap] = field(default_factory=dict)
    """The operands that its first result may overwrite."""
    can_fail: bool = False
    cycles: float = 0
    macs: int = 0
    hidden_code: int = 0
    """Bytes of code that its source does not show, since they come from macros and inlining."""

    def read(self, tensor: Tensor, name: str | None = None) -> str:
        """The name of a pointer to the tensor."""
        name = name or next((key for key, known in self.reads.items() if known == tensor), f"in{len(self.reads)}")
        self.reads[name] = tensor
        return name

    def workspace(self, name: str, size: int, dtype: DType = DType.INT8) -> None:
        self.writes[name] = Tensor(Buffer(f"{self.name}.{name}", size), dtype)

    @property
    def buffers(self) -> list[Buffer]:
        """Those in the scratch, the written ones first."""
        tensors = *self.writes.values(), *self.reads.values()
        return list(dict.fromkeys(tensor.buffer for tensor in tensors if tensor.buffer.data is None))


@dataclass(eq=False)
class Unit:
    """One C file in the making. A step's workspace should stay within `room` bytes, if it has a choice."""

    core: Core
    room: int
    is_small: bool = False
    """Whether less code matters more than speed."""
    kernels: dict[str, str] = field(default_factory=dict)
    """The name of each kernel, by its source with `NAME` in the name's place."""
    prototypes: dict[str, str] = field(default_factory=dict)
    """Those of the user's functions that it calls, by name."""

    def render(self, template: str, **values: object) -> str:
        return _TEMPLATES.get_template(f"{template}.c.jinja").render(isa=self.core.isa, small=self.is_small, **values)

    def kernel(self, template: str, **values: object) -> str:
        """The name of the kernel that the template gives for these values. Equal kernels are one."""
        source = self.render(f"kernels/{template}", **values)
        return self.kernels.setdefault(source, f"{KERNEL_PREFIX}{len(self.kernels)}_{template}")


def loaded(element: str, dtype: DType) -> str:
    return f"from_half({element})" if dtype is DType.FP16 else element


def stored(number: str, dtype: DType) -> str:
    return f"to_half({number})" if dtype is DType.FP16 else f"({STORAGE[dtype]})({number})"


def _assembly(lines: str) -> str:
    quoted = (f'        "{line.strip()}\\n"' for line in (".syntax unified", *lines.splitlines()) if line.strip())
    return "    __asm__(\n" + "\n".join(quoted) + ");\n"


_TEMPLATES = Environment(
    loader=PackageLoader("cortex_m_backend"), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.globals |= {"Isa": Isa, "Op": Op, "DType": DType, "STORAGE": STORAGE}
_TEMPLATES.filters |= {"assembly": _assembly, "loaded": loaded, "stored": stored, "round_up": round_up}
