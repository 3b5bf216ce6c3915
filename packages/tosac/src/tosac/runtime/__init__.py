"""Runs ExecuTorch programs on the host."""

from tosac.runtime.files import graph_files, load_runner
from tosac.runtime.runner import HostRunner

__all__ = ["HostRunner", "graph_files", "load_runner"]
