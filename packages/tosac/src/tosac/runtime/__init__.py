"""Runs ExecuTorch programs on the host."""

from tosac.runtime.files import graph_files, load_runners
from tosac.runtime.recording import first_delegate_inputs
from tosac.runtime.runner import HostRunner, host_runners, payload_runners, sharing_runners

__all__ = ["HostRunner", "first_delegate_inputs", "graph_files", "host_runners", "load_runners", "payload_runners"]
__all__ += ["sharing_runners"]
