"""What is inside a `.pte`, `.ptd` or `.tosa` file. Nothing here imports torch."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

from exir_schema import ExirError
from tosa_spec import TosaError
from tosac.errors import TosacError
from tosac.inspection.external_data import inspect_external_data
from tosac.inspection.graph import inspect_graph
from tosac.inspection.program import inspect_program
from tosac.inspection.result import Inspection

__all__ = ["Inspection", "inspect_file"]

_BY_IDENTIFIER: dict[bytes, Callable[[Path, bool], Inspection]] = {
    b"ET12": inspect_program,
    b"FT01": lambda path, _: inspect_external_data(path),
    b"TOSA": lambda path, _: inspect_graph(path.read_bytes()),
}


def inspect_file(path: str | PathLike[str], verbose: bool = False) -> Inspection:
    """Describes a file of any of the three kinds, whatever its name. A broken rule is a finding, not an error.

    `verbose` adds the commands of each Ethos-U payload.
    """
    try:
        with open(path, "rb") as file:
            inspect = _BY_IDENTIFIER.get(file.read(8)[4:])
        if inspect is None:
            raise TosacError(
                f"{path} is not a .pte, .ptd or .tosa file. Give a file that a compiler wrote, not a model."
            )
        return inspect(Path(path), verbose)
    except OSError as error:
        raise TosacError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ExirError as error:
        raise TosacError(f"{error}. Copy or compile it again.") from error
    except TosaError as error:
        raise TosacError(f"{path} cannot be read as TOSA: {error}. Copy or compile it again.") from error
