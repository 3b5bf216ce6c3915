"""The way from executables to ExecuTorch programs, and back."""
