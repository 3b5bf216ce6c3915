"""What this package raises."""

from exir_schema import ExirError


class FirmwareError(ExirError):
    """Firmware cannot be written, built or run. The message names the cause and the remedy."""


class NoInputError(FirmwareError):
    """The program fails on every input that its self-test was offered, so it needs other samples."""
