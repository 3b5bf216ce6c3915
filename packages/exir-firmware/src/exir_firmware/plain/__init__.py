"""A program's bytecode as C99 that needs only Arm's driver."""

from exir_firmware.plain.program import PlainProgram

__all__ = ["PlainProgram"]
