"""A package uses only what its siblings export, in the lowest versions that it admits."""

import ast
import importlib

import pytest

from tosac_tests.workspace import lowest_release, packages

SIBLINGS = {package.module: name for name, package in packages().items()}


def names_used(package):
    """Each sibling's module and name that the package's source imports, or reads off the imported sibling."""
    used = set()
    for path in package.folder.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.ImportFrom(module=module, names=names, level=0):
                    used |= {(module, alias.name) for alias in names}
                case ast.Attribute(value=ast.Name(id=module), attr=name):
                    used.add((module, name))
    return sorted(use for use in used if use[0].partition(".")[0] in SIBLINGS.keys() - {package.module})


@pytest.mark.parametrize("package", packages().values(), ids=packages())
def test_only_exported_names_are_used(package):
    uses = names_used(package)
    assert [(m, name) for m, name in uses if name not in getattr(importlib.import_module(m), "__all__", ())] == []
    assert {SIBLINGS[module.partition(".")[0]] for module, _ in uses} == package.requirements.keys() & packages().keys()


@pytest.mark.parametrize("package", packages().values(), ids=packages())
def test_the_lowest_admitted_siblings_have_those_names(package):
    for module, name in names_used(package):
        sibling = packages()[SIBLINGS[module.partition(".")[0]]]
        assert sibling.version in package.requirements[sibling.name].specifier
        if release := lowest_release(package, sibling.name):
            offered = (release / "exports.txt").read_text().split()
            assert f"{module}.{name}" in offered, f"raise {sibling.name}'s version, and {package.name}'s lower bound"
