"""VGF: the ML SDK's model converter compiles the graph, and its output is the payload."""

import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

from tosac.backends.results import check_exit
from tosac.errors import TosacError


def find_converter() -> str:
    """The converter's own binary: that of the Python package, else one on the PATH."""
    package = importlib.util.find_spec("model_converter")
    folder = Path(package.origin).parent / "binaries" / "bin" if package and package.origin else None
    converter = shutil.which("model-converter", path=folder)
    if converter is None:
        raise TosacError(
            "The vgf target needs Arm's model converter. Install it with: pip install ai-ml-sdk-model-converter"
        )
    return converter


def convert_to_vgf(tosa: bytes) -> bytes:
    command = [find_converter(), "-i", "in.tosa", "-o", "out.vgf"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.tosa").write_bytes(tosa)
        check_exit("The model converter", subprocess.run(command, cwd=folder, capture_output=True))
        return Path(folder, "out.vgf").read_bytes()
