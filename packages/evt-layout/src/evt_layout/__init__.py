"""Strided views, epilogue graphs and layout assignment."""

from evt_layout.assignment.arrangement import Arrangement, Frame
from evt_layout.assignment.dataflow import Buffer, Dataflow, Node, Operand, Option
from evt_layout.assignment.solver import Assignment, Transpose, assign
from evt_layout.errors import LayoutError
from evt_layout.layout import Layout
from evt_layout.view import LayoutType, View

__all__ = [
    "Arrangement",
    "Assignment",
    "Buffer",
    "Dataflow",
    "Frame",
    "Layout",
    "LayoutError",
    "LayoutType",
    "Node",
    "Operand",
    "Option",
    "Transpose",
    "View",
    "assign",
]
