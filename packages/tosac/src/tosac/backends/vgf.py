"""VGF: the ML SDK's model converter compiles the graph, and its output is the payload."""

import importlib.util
import shutil
import tempfile
from pathlib import Path

from tosac.backends.base import Backend, payload_from
from tosac.backends.results import Compiled, check_exit, run_tool
from tosac.errors import TosacError
from tosac.options import Options
from tosac.targets import Target


class VgfBackend(Backend):
    def __init__(self, target: Target, options: Options) -> None:
        self._target, self._converter = target, _find_converter()

    def compile(self, tosa: bytes) -> Compiled:
        command = [self._converter, "-i", "in.tosa", "-o", "out.vgf"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in.tosa").write_bytes(tosa)
            check_exit("The model converter", run_tool(command, folder=folder))
            return Compiled(payload_from(tosa, Path(folder, "out.vgf").read_bytes(), self._target), None)


def _find_converter() -> str:
    """The converter's own binary: that of the Python package, else one on the PATH."""
    package = importlib.util.find_spec("model_converter")
    folder = Path(package.origin).parent / "binaries" / "bin" if package and package.origin else None
    converter = shutil.which("model-converter", path=folder)
    if converter is None:
        raise TosacError(
            "The vgf target needs Arm's model converter. Install it with: pip install ai-ml-sdk-model-converter"
        )
    return converter
