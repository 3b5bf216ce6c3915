"""Passes that give a canonical graph the form that lowers best. They run before calibration."""
