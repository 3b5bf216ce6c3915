"""The types of options, which pydantic checks. Each says what to give instead of a wrong value."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeAlias, get_type_hints

import numpy as np
from pydantic import BeforeValidator, Field, FiniteFloat, InstanceOf, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from arm_passes import ArmPass, Rule
from tosac.errors import TosacError


def _path(given: object) -> object:
    return os.path.expanduser(given) if isinstance(given, str | os.PathLike) else given


def _python_scalar(given: object) -> object:
    return given.item() if isinstance(given, np.generic) else given


def _class_name(given: object) -> object:
    return given.__name__ if isinstance(given, type) else given


def _operator_name(given: object) -> object:
    """torch.library's decorator gives an object that holds the operator."""
    return given if isinstance(given, str) else str(getattr(given, "_opoverload", given))


def _has_items(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0


def _one_or_several_numbers(given: object) -> object:
    return given if _has_items(given) else [given]


def _one_or_several_shapes(given: Iterable[object]) -> object:
    items = list(given) if _has_items(given) else None
    return items if items and all(map(_has_items, items)) else [items]


_BYTES = "a positive whole number of bytes"
_Means: TypeAlias = Annotated[tuple[FiniteFloat, ...], Field(min_length=1), BeforeValidator(_one_or_several_numbers)]
_Deviations: TypeAlias = Annotated[
    tuple[Annotated[FiniteFloat, Field(gt=0)], ...], Field(min_length=1), BeforeValidator(_one_or_several_numbers)
]

Flag: TypeAlias = Annotated[bool, BeforeValidator(_python_scalar), Field(description="True or False")]
Name: TypeAlias = Annotated[str | None, Field(description="a name")]
File: TypeAlias = Annotated[Path | None, BeforeValidator(_path), Field(description="a path")]
Decibels: TypeAlias = Annotated[
    FiniteFloat, Field(title="accuracy floor", description="a finite number of dB, such as 30")
]
RamLimit: TypeAlias = Annotated[int | None, Field(gt=0, title="RAM limit", description=_BYTES)]
SramLimit: TypeAlias = Annotated[int | None, Field(gt=0, title="SRAM limit", description=_BYTES)]
FlashLimit: TypeAlias = Annotated[int | None, Field(gt=0, title="flash limit", description=_BYTES)]
Overrides: TypeAlias = Annotated[
    Mapping[Annotated[str, BeforeValidator(_class_name)], str],
    Field(description="a precision for each module path, module type or operator, such as {'head': 'a16w8'}"),
]
Ports: TypeAlias = Annotated[
    Mapping[str, str], Field(title="option io", description="a type, or one for each port, such as {'x': 'int8'}")
]
Shapes: TypeAlias = Annotated[
    Mapping[str, Annotated[list[tuple[int, ...]], BeforeValidator(_one_or_several_shapes)]],
    Field(description="a shape or a list of shapes for each input's name, such as {'x': (1, 16)}"),
]
Constants: TypeAlias = Annotated[
    Mapping[str, object], Field(description="a number or an array for each input's name, such as {'sr': 16000}")
]
Normalizations: TypeAlias = Annotated[
    Mapping[str, tuple[_Means, _Deviations]],
    Field(
        description="a mean and a positive standard deviation of integer / full scale, such as pixel / 255, for each "
        "input's name, each as one number or one for each channel"
    ),
]
Function: TypeAlias = Annotated[
    Callable[..., object] | str | None, BeforeValidator(_path), Field(description="a function, or FILE.py:NAME")
]
Classes: TypeAlias = Annotated[
    tuple[str, ...] | str,
    BeforeValidator(_path),
    Field(description="a list of names in the order of the model's scores, or a text file with one on each line"),
]
Drop: TypeAlias = Annotated[
    FiniteFloat | None, Field(ge=0, description="a loss from 0 up, such as 0.01 for 1% of top-1")
]
Rate: TypeAlias = Annotated[int | None, Field(ge=100, le=1_000_000, description="samples a second, such as 16000")]
Kernels: TypeAlias = Annotated[
    Mapping[Annotated[str, BeforeValidator(_operator_name)], Annotated[Path, BeforeValidator(_path)]],
    Field(description="the path of a C file for each of your operators, such as {'my::median': 'median.c'}"),
]
Passes: TypeAlias = Annotated[tuple[InstanceOf[ArmPass], ...], Field(description="a list of instances of ArmPass")]
Rules: TypeAlias = Annotated[
    tuple[InstanceOf[Rule], ...], Field(description="a list of functions that arm_passes.rule has decorated")
]


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, localns=globals(), include_extras=True)


@functools.cache
def _check(kind: type, name: str) -> tuple[TypeAdapter[Any], FieldInfo]:
    return TypeAdapter(hint := _hints(kind)[name]), FieldInfo.from_annotation(hint)


def checked_fields(kind: type, fields: Mapping[str, object]) -> dict[str, object]:
    """The value of each field of the dataclass `kind` that is not at its default, converted to the field's type."""
    values = {}
    for each in dataclasses.fields(kind):
        name, given = each.name, fields[each.name]
        default = each.default if each.default_factory is dataclasses.MISSING else each.default_factory()
        if type(given) is type(default) and given == default:  # a check takes longer to build than to run
            continue
        adapter, about = _check(kind, name)
        try:
            values[name] = adapter.validate_python(given)
        except ValidationError as error:
            remedy = f"Give {about.description}" if about.description else error.errors()[0]["msg"]
            raise TosacError(f"The {about.title or f'option {name}'} is {given!r}. {remedy}.") from None
    return values
