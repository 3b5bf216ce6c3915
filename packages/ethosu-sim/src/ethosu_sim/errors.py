"""What can go wrong, from the outside in: the bytes, the program that they hold, and our knowledge of the NPU."""


class SimulatorError(Exception):
    """The base of every error of this package. Raised as such for inputs that do not fit, and for a stated limit."""


class DamagedPayloadError(SimulatorError):
    """The bytes are not a well-formed payload, command stream or weight stream."""


class ProgramError(SimulatorError):
    """The commands are well formed, but would misbehave on an NPU."""


class OutOfRegionError(ProgramError):
    """An access lies outside its region of memory, or writes to the weights, or a block overflows its buffer."""


class UnwrittenReadError(ProgramError):
    """An operation, or the caller, reads memory that nothing has written."""


class TableNotLoadedError(ProgramError):
    """An operation looks values up in a table that is not in the NPU's RAM."""


class MissingWaitError(ProgramError):
    """An operation starts while another that uses the same memory may still be running."""


class UnsettledError(SimulatorError):
    """Open material does not say what the hardware does here."""
