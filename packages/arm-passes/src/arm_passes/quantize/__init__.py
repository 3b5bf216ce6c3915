"""Calibration, and the choice of a width, scale and zero point for every value."""
