"""Where in the user's model a node came from."""

import functools
import re
from dataclasses import dataclass
from pathlib import PureWindowsPath

from torch.fx import Node

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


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
    for file, line in reversed(_FRAME.findall(stack_trace)):
        path = PureWindowsPath(file)  # splits at either kind of separator, wherever the model was exported
        if "torch" not in path.parts[-5:-1] and not file.startswith("<eval_with_key>"):
            return f"{path.name}:{line}"
    return ""
