"""Where in the user's model a node came from."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import torch
from torch.fx import Node

_FRAME = re.compile(r'File "([^"]+)", line (\d+)(?:, in (.*))?(?:\n(?!\s*File ")(.*))?')
_TORCH, _COMPILER = Path(torch.__file__).parent, Path(__file__).parents[1]


class SourceLine(NamedTuple):
    """One frame of a stack trace."""

    file: str
    line: int
    function: str
    text: str


@dataclass(frozen=True)
class Origin:
    """An operator as the user wrote it. Parts that the export did not record are empty."""

    operator: str
    module: str
    module_type: str
    source: str

    def __str__(self) -> str:
        module = f" in {self.module} ({self.module_type})" if self.module else ""
        source = f" at {self.source}" if self.source else ""
        return f"{self.operator}{module}{source}"


class CallSite(NamedTuple):
    """One of the user's operators, with the stack of calls that led to it. Unlike an origin, it has whole paths."""

    origin: Origin
    stack_trace: str

    @property
    def frames(self) -> list[SourceLine]:
        """The user's frames, outermost first. A model of torch's own modules alone has only torch's."""
        frames = _frames(self.stack_trace)
        return [frame for frame in frames if _is_users(frame.file)] or frames

    @property
    def aten_signature(self) -> tuple[str, tuple[str, ...]]:
        """An ATen overload of the operator's name, or else `alias`, with the parameters that a call must give."""
        packet = getattr(torch.ops.aten, self.origin.operator, None)
        packet = packet if isinstance(packet, torch._ops.OpOverloadPacket) else torch.ops.aten.alias
        overload = getattr(packet, min(packet, key=lambda name: name not in ("default", "Tensor")))
        required = (each for each in overload._schema.arguments if not (each.has_default_value() or each.kwarg_only))
        return str(overload), tuple(each.name for each in required)


def exported_origin(node: Node) -> Origin:
    """What torch.export recorded on the node."""
    path, module_type = next(reversed(module_stack(node)), ("", ""))
    return Origin(_operator_name(node), path, module_type, _user_frame(node.meta.get("stack_trace") or ""))


def module_stack(node: Node) -> list[tuple[str, str]]:
    """The path and the type of each module whose call was under way, outermost first."""
    stack = (node.meta.get("nn_module_stack") or {}).values()
    return [(path, getattr(kind, "__name__", kind).rpartition(".")[2]) for path, kind in stack]


def _operator_name(node: Node) -> str:
    if node.op != "call_function":
        return {"placeholder": "input", "get_attr": "constant"}.get(node.op, node.op)
    name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
    return name.strip("_") if name.endswith("_") else name


@functools.lru_cache(maxsize=1024)
def _user_frame(stack_trace: str) -> str:
    frame = next((frame for frame in reversed(_frames(stack_trace)) if _is_users(frame.file)), None)
    return f"{PureWindowsPath(frame.file).name}:{frame.line}" if frame else ""


def _frames(stack_trace: str) -> list[SourceLine]:
    """All but those in the compiler, and in the code that torch.fx generates."""
    found = (SourceLine(file, int(line), name, text.strip()) for file, line, name, text in _FRAME.findall(stack_trace))
    return [frame for frame in found if not frame.file.startswith(("<eval_with_key>", f"{_COMPILER}{os.sep}"))]


@functools.lru_cache(maxsize=1024)
def _is_users(file: str) -> bool:
    """A folder of the user's may be called torch too, so the file must also be installed, or be one that torch has."""
    parts = PureWindowsPath(file).parts  # splits at either kind of separator, wherever the model was exported
    return not any(
        part == "torch" and (parts[place - 1].endswith("-packages") or _TORCH.joinpath(*parts[place + 1 :]).is_file())
        for place, part in enumerate(parts[:-1])
    )
