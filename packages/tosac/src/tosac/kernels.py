"""The user's own operators, each with a C function for the Cortex-M."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tosac.errors import TosacError

if TYPE_CHECKING:
    from arm_passes import Rule


def c_sources(kernels: Mapping[str, Path]) -> dict[str, str]:
    """The text of each file, by the name of the function that it must define."""
    sources = {}
    for name, path in kernels.items():
        try:
            sources["_".join(_words(name))] = path.read_text("utf-8-sig")
        except OSError as error:
            raise TosacError(f"Cannot read {path}, the C for {name}: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise TosacError(f"{path}, the C for {name}, is not UTF-8. Save it as that.") from error
    return sources


def kernel_rules(kernels: Mapping[str, Path]) -> "list[Rule]":
    """The operators must be defined by now, which loading the model does."""
    import torch

    from arm_passes import external_rule

    rules = []
    for name in kernels:
        namespace, packet, *overload = words = _words(name)
        try:
            op = getattr(getattr(getattr(torch.ops, namespace), packet), "".join(overload) or "default")
        except AttributeError as error:
            raise TosacError(f"kernels names {name}, but torch.library has no such operator.") from error
        rules.append(external_rule(op, "_".join(words)))
    return rules


def _words(name: str) -> list[str]:
    found = re.fullmatch(r"(\w+)(?:::|\.)(\w+)(?:\.default|\.(\w+))?", name.strip(), re.ASCII)
    if found is None:
        raise TosacError(f"kernels names {name!r}. Write an operator with its namespace, as in my::median.")
    return list(filter(None, found.groups()))
