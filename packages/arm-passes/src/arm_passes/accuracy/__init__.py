"""Measures a lowered program against the float one, and chooses widths by that."""
