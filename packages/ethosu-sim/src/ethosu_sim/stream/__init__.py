"""Command streams as bits: the container, the instruction sets, and the register file."""
