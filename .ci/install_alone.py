"""Installs each package's wheel alone, with only its declared dependencies, and runs its README's first example.

usage: install_alone.py UV
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tosac_tests.markdown import code_blocks

ROOT = Path(__file__).parents[1]
WITH_TORCH = {"arm-passes", "tosac"}


def check(uv, package, work):
    def run(*command):
        subprocess.run(command, cwd=work, check=True, stdout=subprocess.DEVNULL)

    environment = work / package.name
    python = environment / "bin" / "python"
    run(uv, "venv", "--quiet", "--python", sys.executable, environment)
    run(uv, "pip", "install", "--quiet", "--python", python, "--constraints", "wheels.txt", package.name)
    if package.name not in WITH_TORCH and any(environment.glob("lib/*/site-packages/torch")):
        sys.exit(f"{package.name} brings torch")
    example = next(text for language, text in code_blocks(package / "README.md") if language == "python")
    (work / "example.py").write_text(example, encoding="utf-8")
    run(python, "-I", "example.py")
    if package.name == "tosac":
        run(environment / "bin" / "tosac", "inspect", "model.pte")
    print(f"{package.name} works alone", flush=True)


def main(uv):
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        subprocess.run([uv, "build", "--quiet", "--all-packages", "--out-dir", work], cwd=ROOT, check=True)
        # Siblings come from these wheels, never from a registry where a stranger may hold the name.
        wheels = [f"{wheel.name.partition('-')[0]} @ {wheel.as_uri()}\n" for wheel in work.glob("*.whl")]
        (work / "wheels.txt").write_text("".join(wheels))
        for package in sorted((ROOT / "packages").iterdir()):
            check(uv, package, work)


if __name__ == "__main__":
    main(*sys.argv[1:])
