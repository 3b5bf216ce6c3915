"""From the bytes in memory to a kernel's weights, biases and scales."""
