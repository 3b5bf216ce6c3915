"""A compiler from PyTorch to Arm's NPUs."""
