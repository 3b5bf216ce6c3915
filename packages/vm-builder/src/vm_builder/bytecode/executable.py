"""The verified, immutable result of building or loading."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from vm_builder.bytecode import listing, tvm_format
from vm_builder.bytecode.constants import Constant
from vm_builder.bytecode.instructions import Function
from vm_builder.bytecode.operands import VOID, ConstantRef, Immediate, Operand
from vm_builder.bytecode.verifier import verify
from vm_builder.errors import FormatError, InternalError, UsageError


class Executable:
    """A function table and a constant pool. It comes from `ExecBuilder.get`, `load`, `from_bytes` or `from_program`."""

    def __init__(self, functions: Sequence[Function], constants: Sequence[Constant]) -> None:
        self.functions = verify(functions, len(constants))
        self.constants = tuple(constants)
        self._bodies = {function.name: function for function in self.functions if function.code}

    @property
    def function_names(self) -> list[str]:
        """The functions that have bytecode."""
        return list(self._bodies)

    @property
    def packed_names(self) -> list[str]:
        """The functions that a machine has to find: built-in ones, and the caller's kernels."""
        return [function.name for function in self.functions if not function.code]

    def function(self, name: str) -> Function:
        if name not in self._bodies:
            raise UsageError(f"the executable has no function {name!r}; it has {self.function_names}")
        return self._bodies[name]

    def constant(self, operand: Operand) -> Constant | None:
        """The value of an immediate, a constant or the void register."""
        if isinstance(operand, ConstantRef):
            return self.constants[operand.value]
        if isinstance(operand, Immediate):
            return operand.value
        if operand != VOID:
            raise UsageError(f"{operand} is not a constant")
        return None

    def as_text(self) -> str:
        return listing.as_text(self.functions)

    def as_python(self) -> str:
        """A script, constants included, that leaves an equal executable in the variable `executable`."""
        return listing.as_python(self.functions, self.constants)

    def stats(self) -> str:
        return listing.stats(self.functions, self.constants)

    def to_bytes(self) -> bytes:
        """The executable in TVM's format."""
        return b"".join(tvm_format.encode(self.functions, self.constants))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes TVM's format. A file already at `path` is replaced only once the new one is whole."""
        target = Path(path).resolve()
        with TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            with draft.open("wb") as file:
                file.writelines(tvm_format.encode(self.functions, self.constants))
            draft.replace(target)

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Self:
        try:
            return cls(*tvm_format.decode(bytes(data)))
        except InternalError as error:
            raise FormatError(f"the executable is not valid: {error}") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls.from_bytes(Path(path).read_bytes())
