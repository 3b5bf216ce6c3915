"""Operators that TOSA lacks and a CPU has, as CUSTOM operators whose meaning this package knows."""
