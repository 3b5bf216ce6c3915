"""Runs a firmware folder: on QEMU's Cortex-M55 or on this computer, with ethosu-sim as its NPU."""
