"""Reads and writes `.tosa` files."""
