"""What the packages offer, as data that one release can be compared with.

An API maps each dotted name to its parameters, as `inspect` prints them, or to None if it takes none.
"""

import enum
import importlib
import inspect
import pkgutil
from collections.abc import Collection, Iterator
from functools import cache
from types import ModuleType

import torch
import typer.main

import arm_passes
import tosac
from tosac.cli import app
from tosac.targets import TARGETS, parse_target
from tosac_tests.workspace import packages

Api = dict[str, list[str] | None]
Parameter = inspect.Parameter

# The manual names these modules, which have no `__all__`.
_NAMED_MODULES = [f"arm_passes.{name}" for name in ("forms", "lowering", "partition", "quantize", "rules")]
_PROTECTED = ("_passes_required_after", "_is_quantized_meta")


@cache
def current_api() -> Api:
    api: Api = {name: None for name in _NAMED_MODULES if importlib.import_module(name)}
    for module in _modules():
        for name in getattr(module, "__all__", ()):
            api |= _describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, instance in _handed_to_users().items():
        api |= _members(name, type(instance))
        api |= {f"{name}.{field}": None for field in vars(instance) if not field.startswith("_")}
    return api | dict.fromkeys(_command_line())


def exported_names() -> list[str]:
    """The dotted names in every `__all__`."""
    return sorted(f"{module.__name__}.{name}" for module in _modules() for name in getattr(module, "__all__", ()))


def without(released: Api, withdrawn: Collection[str]) -> Api:
    """What is still promised. `NAME` takes all that is inside it away.

    `NAME(PARAMETER)` takes only that default, and `NAME(PARAMETER -> OTHER)` puts another parameter in its place.
    `NAME(-PARAMETER)` takes the parameter away.
    """

    def promised(name: str, parameter: str) -> str:
        bare = parameter.partition("=")[0]
        for each in withdrawn:
            if each.startswith(start := f"{name}({bare} -> "):
                return each.removeprefix(start).removesuffix(")")
        return bare if f"{name}({bare})" in withdrawn else parameter

    def is_kept(name: str, parameter: str) -> bool:
        return f"{name}(-{parameter.partition('=')[0]})" not in withdrawn

    return {
        name: parameters and [promised(name, parameter) for parameter in parameters if is_kept(name, parameter)]
        for name, parameters in released.items()
        if not any(f"{name}.".startswith(f"{each}.") for each in withdrawn)
    }


def broken_promises(released: Api, current: Api) -> list[str]:
    """The released names that are gone, or that no longer take every call that they took."""
    return [
        f"{name} is gone" if name not in current else f"{name} took {parameters}, and takes {current[name]}"
        for name, parameters in released.items()
        if name not in current or not _takes_every_call(parameters, current[name])
    ]


def _takes_every_call(old: list[str] | None, new: list[str] | None) -> bool:
    if old is None or new is None:
        return old is None
    (old_positional, old_keywords), (positional, keywords) = _split(old), _split(new)
    offered = positional + keywords
    keeps_order = all(map(_accepts, old_positional, positional)) and len(positional) >= len(old_positional)
    keeps_keywords = all(any(_accepts(keyword, other) for other in offered) for keyword in old_keywords)
    return keeps_order and keeps_keywords and all(p in old or "=" in p or p.startswith("*") for p in offered)


def _accepts(old: str, new: str) -> bool:
    """A parameter may gain a default, but not lose or change one."""
    return old in (new, new.partition("=")[0])


def _split(parameters: list[str]) -> tuple[list[str], list[str]]:
    """Those that may be given by position, and those that need their name."""
    star = parameters.index("*") if "*" in parameters else len(parameters)
    return parameters[:star], parameters[star + 1 :]


def _modules() -> Iterator[ModuleType]:
    for package in packages().values():
        yield (top := importlib.import_module(package.module))
        found = pkgutil.walk_packages(top.__path__, f"{package.module}.")
        yield from (importlib.import_module(each.name) for each in found if not each.name.endswith("__main__"))


def _describe(name: str, value: object) -> Api:
    return {name: _parameters(value)} | (_members(name, value) if inspect.isclass(value) else {})


def _members(name: str, kind: type) -> Api:
    ours = {package.module for package in packages().values()}
    bases = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in ours]
    members = {member for base in bases for member in (*vars(base), *inspect.get_annotations(base))}
    members |= set(kind.__members__) if issubclass(kind, enum.Enum) else set()
    special = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__", *_PROTECTED}
    public = sorted(member for member in members if not member.startswith("_") or member in special)
    return {f"{name}.{member}": _parameters(getattr(kind, member, None)) for member in public}


def _parameters(value: object) -> list[str] | None:
    if inspect.isclass(value):
        if issubclass(value, enum.Enum) or not any(map(inspect.isfunction, (value.__init__, value.__new__))):
            return None
    elif not (inspect.isfunction(inspect.unwrap(value)) or inspect.ismethod(value)):
        return None
    described = []
    for parameter in inspect.signature(value).parameters.values():
        if parameter.kind is Parameter.KEYWORD_ONLY and "*" not in described:
            described.append("*")
        if parameter.kind is Parameter.VAR_KEYWORD:
            described += ["**keywords"] if "*" in described else ["*", "**keywords"]
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            described.append("*positional")
        elif parameter.default is Parameter.empty:
            described.append(parameter.name)
        else:
            is_plain = isinstance(parameter.default, int | float | str | tuple | enum.Enum | None)
            described.append(f"{parameter.name}={repr(parameter.default) if is_plain else '...'}")
    return described


def _handed_to_users() -> dict[str, object]:
    """Objects that users get without importing their class, or whose attributes only an instance shows."""
    found: dict[str, object] = {}

    @arm_passes.rule(torch.ops.aten.softplus.default)
    def keep_lowering(lowering, node):
        found.update({"lowering": lowering, "lowering.emit": lowering.emit})
        return lowering.quantized(node.args[0])

    x, spec = torch.linspace(0, 1, 4), parse_target("TOSA-1.0+INT").spec
    exported = torch.export.export(torch.nn.Softplus(), (x,))
    compiled = tosac.compile(exported, None, str(spec), [(x,)], rules=[keep_lowering], accept_loss=True)
    program = arm_passes.canonicalize(exported, spec, quantized=True)
    prepared = arm_passes.PreparedProgram(program, spec, arm_passes.QuantizationConfig())
    prepared.calibrate([(x,)])
    found |= {"prepared": prepared, "delegate": prepared.lower().delegates[0], "partition": compiled.partitions[0]}
    found |= {"widening": arm_passes.widen_until(prepared, 0, [(x,)], str)}
    return {f"<{name}>": instance for name, instance in found.items()}


def _command_line() -> Iterator[str]:
    program = typer.main.get_command(app)
    for name, command in {"": program, **program.commands}.items():
        flags = (flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts))
        yield from (" ".join(filter(None, ("$ tosac", name, flag))) for flag in flags)
    yield from (f"$ tosac compile --target {target}" for target in TARGETS)
