"""Keeps Vela from miscompiling a graph."""
