"""The specification that the current thread or task is lowering for."""

from __future__ import annotations

from contextvars import ContextVar, Token
from typing import ClassVar, Generic, Self, TypeVar

from .specification import TosaSpecification

ShapeEnv = TypeVar("ShapeEnv")

# The tokens live in the context too, not on the object, so that threads and tasks can share one object.
_entries: ContextVar[tuple[tuple[Token[TosaSpecification], Token[object]], ...]] = ContextVar("entries", default=())


class TosaLoweringContext(Generic[ShapeEnv]):
    """Makes `spec` current inside a `with` block. `shape_env` is any object, usually torch's `ShapeEnv`."""

    tosa_spec_var: ClassVar[ContextVar[TosaSpecification]] = ContextVar("tosa_spec")
    shape_env_var: ClassVar[ContextVar[object]] = ContextVar("shape_env")

    def __init__(self, spec: TosaSpecification, shape_env: ShapeEnv | None = None) -> None:
        self.spec = spec
        self.shape_env = shape_env

    def __enter__(self) -> Self:
        tokens = self.tosa_spec_var.set(self.spec), self.shape_env_var.set(self.shape_env)
        _entries.set((*_entries.get(), tokens))
        return self

    def __exit__(self, *exception: object) -> None:
        *outer, (spec_token, shape_env_token) = _entries.get()
        _entries.set(tuple(outer))
        self.tosa_spec_var.reset(spec_token)
        self.shape_env_var.reset(shape_env_token)


def get_context_spec() -> TosaSpecification:
    """The innermost context's specification."""
    spec = TosaLoweringContext.tosa_spec_var.get(None)
    if spec is None:
        raise RuntimeError("no TOSA specification is current: call this inside `with TosaLoweringContext(spec)`")
    return spec


def get_context_shape_env() -> object:
    """The innermost context's shape environment."""
    shape_env = TosaLoweringContext.shape_env_var.get(None)
    if shape_env is None:
        raise RuntimeError("no ShapeEnv is current: call this inside `with TosaLoweringContext(spec, shape_env)`")
    return shape_env
