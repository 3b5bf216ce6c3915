"""Decodes a kernel's weights, biases and scales from the bytes in memory."""
