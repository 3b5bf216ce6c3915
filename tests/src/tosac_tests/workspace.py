"""The workspace's packages, and what has been released of them."""

import json
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

RELEASES = sorted(path.parent for path in (Path(__file__).parents[2] / "released").glob("*/api.json"))
"""One folder for each release, named after its commit."""
RELEASED_FIRMWARE = sorted(folder for release in RELEASES for folder in release.glob("firmware/*/kws"))
"""The firmware that they wrote, in folders that are named after its runtime."""


@dataclass(frozen=True)
class Package:
    name: str
    version: Version
    requirements: dict[str, Requirement]
    folder: Path

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")


@cache
def packages() -> dict[str, Package]:
    """Those of the checkout that `import tosac` finds."""
    found = {}
    for path in sorted(Path(find_spec("tosac").origin).parents[3].glob("*/pyproject.toml")):
        project = tomllib.loads(path.read_text(encoding="utf-8"))["project"]
        requirements = {each.name: each for each in map(Requirement, project.get("dependencies", ()))}
        found[project["name"]] = Package(project["name"], Version(project["version"]), requirements, path.parent)
    return found


def lowest_release(package: Package, sibling: str) -> Path | None:
    """The release with the lowest version of `sibling` that `package` admits. None if it admits no released one."""
    versions = {release: json.loads((release / "versions.json").read_text()).get(sibling) for release in RELEASES}
    specifier = package.requirements[sibling].specifier
    admitted = {release: Version(version) for release, version in versions.items() if version and version in specifier}
    return min(admitted, key=admitted.__getitem__, default=None)
