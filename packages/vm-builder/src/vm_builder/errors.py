"""What this package raises."""


class VMError(Exception):
    """The base of this package's errors."""


class UsageError(VMError, ValueError):
    """A call was made out of order, or with a value that it cannot take."""


class InternalError(VMError, RuntimeError):
    """The bytecode breaks a rule of the machine. The name is TVM's."""


class FormatError(VMError, ValueError):
    """The bytes are not a whole, valid executable or program."""


class ExecutionError(VMError, RuntimeError):
    """A valid executable cannot start or go on: a kernel is missing, a check failed, or calls nest too deep."""


class MissingFunctionError(ExecutionError):
    """The executable calls the packed functions `names`, which the machine was not given."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        return f"no function is given for {', '.join(self.names)}; pass each in `registry`"


class LoweringError(VMError):
    """The executable uses something that an ExecuTorch program cannot express."""


class PlanError(VMError):
    """Under a memory plan, a tensor would be read after its bytes were given to another."""
