"""Exports a user's module, and calls it without leaving a trace on it."""

from arm_passes.eager.errors import describe_error
from arm_passes.eager.export import Model, export_module
from arm_passes.eager.module import EagerModule

__all__ = ["EagerModule", "Model", "describe_error", "export_module"]
