"""Command streams as text."""

from collections.abc import Iterator

from ethosu_sim.payload import Bytes
from ethosu_sim.stream.container import CommandStream
from ethosu_sim.stream.isa import INSTRUCTION_SETS, Address, Field, is_operation


def disassemble(commands: Bytes) -> Iterator[str]:
    """The NPU's name, then one line for each command of `Payload.commands`, with its byte offset.

    Register settings are indented above the operation that they are for. An unknown command is shown in hexadecimal.
    """
    stream = CommandStream.read(commands)
    known = INSTRUCTION_SETS[stream.npu.family]
    yield str(stream.npu)
    for offset, code, value in stream.commands():
        if code not in known:
            yield f"{offset:06x}  unknown {code:#06x} {value:#x}"
            continue
        fields = (f"{name}={_text(field, value)}".lstrip("=") for name, field in known[code].fields.items())
        yield " ".join([f"{offset:06x}{' ' if is_operation(code) else '   '}", known[code].name, *fields])


def _text(field: Field, value: int) -> str:
    number = field.of(value)
    return hex(number) if isinstance(field, Address) else field.names.get(number, str(number))
