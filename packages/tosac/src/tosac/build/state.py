"""Where the states of a program's methods lie, and how they get their initial values."""

import zlib
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from arm_passes.program import Program
from exir_firmware import MARK, NOT_LOADED, TOKEN
from tosac.build.arrays import Array, to_array
from vm_builder import ExecBuilder, Register, SharedStates

_MOST_PRELOADED = 4096


class States:
    """Emits the states of a program's methods, and the code that gives them their initial values.

    The runtime writes an initial value whenever it loads a method, which would wipe what another has written. So
    methods that share state write the initial values themselves, if a mark beside them says that none has done so yet.
    A large state is treated alike, since the file then holds one element of an empty cache and not all of them.

    Loading the first method with state writes a token beside them. Every other one fails unless it finds that, since it
    would have states of its own.
    """

    def __init__(self, programs: Mapping[str, Program]) -> None:
        self._initial = {s.name: to_array(s.initial.contiguous()) for each in programs.values() for s in each.states}
        self._first = next((program for program in programs.values() if program.states), None)
        self._is_shared = len(programs) > 1
        self._is_marked = self._is_shared or sum(x.nbytes for x in self._initial.values()) > _MOST_PRELOADED

    def __bool__(self) -> bool:
        return bool(self._initial)

    @property
    def placement(self) -> SharedStates | None:
        if not self:
            return None
        if self._is_shared:
            return SharedStates(arena=2, preloaded=[TOKEN])
        return SharedStates(arena=1, preloaded=[TOKEN, *([MARK] if self._is_marked else self._initial)])

    def emit_prologue(self, builder: ExecBuilder, program: Program) -> list[Register]:
        """The program's states, ready to be read."""
        if not program.states:
            return []
        states = self._declare(builder, checks_token=program is not self._first)
        if self._is_marked:
            builder.emit_unless_equal(states[MARK], self._mark, lambda: self._assign(builder, states))
        return [states[state.name] for state in program.states]

    def emit_reset(self, builder: ExecBuilder) -> None:
        self._assign(builder, self._declare(builder, checks_token=True))

    @cached_property
    def _mark(self) -> int:
        """The number that says the states are initialized. Empty memory or another program's is unlikely to hold it."""
        checksum = 0
        for name, initial in self._initial.items():
            checksum = zlib.crc32(initial.tobytes(), zlib.crc32(f"{name!a}{initial.shape}".encode(), checksum))
        return checksum >> 2 | 1 << 30

    def _declare(self, builder: ExecBuilder, checks_token: bool) -> dict[str, Register]:
        states = {name: builder.emit_state(name, initial) for name, initial in self._with_mark(0).items()}
        token = builder.emit_state(TOKEN, np.array([self._mark], np.int32))
        if checks_token:
            builder.emit_unless_equal(token, self._mark, lambda: builder.emit_fail(NOT_LOADED))
        return states

    def _assign(self, builder: ExecBuilder, states: Mapping[str, Register]) -> None:
        for name, initial in self._with_mark(self._mark).items():
            builder.emit_assign(states[name], initial)

    def _with_mark(self, mark: int) -> dict[str, Array]:
        return self._initial | ({MARK: np.array([mark], np.int32)} if self._is_marked else {})
