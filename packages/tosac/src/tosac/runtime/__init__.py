"""Runs ExecuTorch programs on the host."""

from tosac.runtime.files import graph_files, load_runner
from tosac.runtime.recording import first_delegate_inputs
from tosac.runtime.runner import HostRunner

__all__ = ["HostRunner", "first_delegate_inputs", "graph_files", "load_runner"]
