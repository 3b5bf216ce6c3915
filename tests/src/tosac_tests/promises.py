"""Which names a release promises to keep: those that its manual and its READMEs show, and the seeds' own."""

import re
from collections.abc import Collection
from pathlib import Path

SEED_NAMES = [
    f"{owner}.{member}"
    for line in (Path(__file__).parents[2] / "released" / "seed_names.txt").read_text().splitlines()
    if line and not line.startswith("#")
    for owner, *members in [line.split()]
    for member in members
]
"""The names that the libraries share with the projects whose interfaces they follow."""


def promised(names: Collection[str], root: Path) -> set[str]:
    """Those of an API's names that users of the checkout at `root` may rely on.

    A name counts if a page's code has its last word, and what holds it counts too. A README speaks only for its own
    package, and a page offers a submodule's names only if it is that README or uses the submodule.
    """
    manual = [_code_in(page) for page in (root / "README.md", *root.glob("docs/*.md"))]
    readmes = {page.parent.name.replace("-", "_"): _code_in(page) for page in root.glob("packages/*/README.md")}
    modules = {name.rpartition(".")[0] for name in names} - set(names)
    modules |= {name for name in names if any(root.glob(f"packages/*/src/{name.replace('.', '/')}/__init__.py"))}

    def is_shown(name: str) -> bool:
        if name.startswith("$") or name in SEED_NAMES:
            return True
        package, (owner, _, word) = name.partition(".")[0], name.rpartition(".")
        readme = readmes.get(package, readmes["arm_passes"])  # for the objects in brackets, which it hands out
        pages = [*manual, readme]
        if owner not in modules:
            is_implied = word.isupper() or word.startswith("__")  # an enum's members, and calling or indexing
            return is_shown(owner) and (is_implied or any(_has(page, word) for page in pages))
        if (submodule := owner.partition(".")[2]) and not owner.startswith("<"):
            use = re.compile(rf"\b{re.escape(submodule)}(\.\w| import )")
            pages = [page for page in pages if use.search(page) or (page is readme and _has(page, owner))]
        return any(_has(page, word) for page in pages)

    return set(filter(is_shown, names))


def _code_in(page: Path) -> str:
    return "\n".join(re.findall(r"```.*?```|`[^`]*`", page.read_text(encoding="utf-8"), flags=re.DOTALL))


def _has(code: str, word: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", code))
