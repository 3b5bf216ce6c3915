"""How a library operator is stored in a CUSTOM, and read back."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar, cast

from ..dtypes import Array
from ..errors import TosaError
from ..ir import Operator
from ..tensors import TensorType

DOMAIN = "tosac"
_BY_NAME: dict[str, type["LibraryOp"]] = {}


@dataclass(frozen=True)
class LibraryOp(ABC):
    """An operator's parameters. The class's name is the CUSTOM's `operator_name`, and its fields are stored as JSON."""

    operands: ClassVar[str]
    """What it takes, for error messages."""

    def __init_subclass__(cls) -> None:
        _BY_NAME[cls.__name__] = cls

    @staticmethod
    def of(operator: Operator) -> "LibraryOp | None":
        """None for any other operator. Raises `TosaError` if its parameters, operands and results disagree."""
        if operator.attrs.get("domain_name") != DOMAIN:
            return None
        name, given = str(operator.attrs["operator_name"]), [value.type for value in operator.inputs]
        if name not in _BY_NAME:
            raise TosaError(f"the domain {DOMAIN} has no operator {name!r}")
        try:
            found = _BY_NAME[name](**json.loads(cast(bytes, operator.attrs["implementation_attrs"])))
            is_valid = found.fits(given, [value.type for value in operator.outputs])
        except (ValueError, TypeError, RecursionError):
            is_valid = False
        if not is_valid:
            raise TosaError(f"{name} takes {_BY_NAME[name].operands}, not ({', '.join(map(str, given))})")
        return found

    @property
    def attrs(self) -> dict[str, object]:
        """Those of its CUSTOM, for `Graph.add_multi`."""
        stored = json.dumps(asdict(self)).encode()
        return {"domain_name": DOMAIN, "operator_name": type(self).__name__, "implementation_attrs": stored}

    @abstractmethod
    def fits(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> bool:
        """Whether it has such results for such operands. It may also raise `ValueError` or `TypeError` if not."""

    @abstractmethod
    def run(self, arrays: Sequence[Array], results: Sequence[TensorType]) -> list[Array]:
        """Computes results of those types."""
