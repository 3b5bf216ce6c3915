"""What stays on the CPU: the calls around a delegate, and the kernels that ExecuTorch has for the rest."""
