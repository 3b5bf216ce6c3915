"""Placing the tensors of a function in one arena, and proving the placement."""
