"""What stays on the CPU: the calls around a delegate, and the kernels that ExecuTorch has for the rest."""

from arm_passes.host.calls import call_delegate, check_values, dequantize_per_tensor, quantize_per_tensor
from arm_passes.host.kernels import kernel_for
from arm_passes.host.legalize import legalize_for_host

__all__ = [
    "call_delegate",
    "check_values",
    "dequantize_per_tensor",
    "kernel_for",
    "legalize_for_host",
    "quantize_per_tensor",
]
