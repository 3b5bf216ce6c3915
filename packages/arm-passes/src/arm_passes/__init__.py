"""From ATen to TOSA: passes, quantization, partitioning and lowering."""
