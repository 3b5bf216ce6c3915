"""Tiling: the same bits in less memory, by computing the largest values a stripe at a time."""
