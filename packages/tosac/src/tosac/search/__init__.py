"""The one search: for a program within the limits on memory and accuracy, in the fewest cycles."""

from tosac.search.course import search

__all__ = ["search"]
