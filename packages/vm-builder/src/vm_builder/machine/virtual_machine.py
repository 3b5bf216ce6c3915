"""The machine as its users see it."""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter

import numpy as np

from vm_builder.bytecode.executable import Executable
from vm_builder.errors import MissingFunctionError, UsageError
from vm_builder.machine.interpreter import Interpreter, Kernel
from vm_builder.machine.primitives import PRIMITIVES
from vm_builder.machine.tensor_builtins import Backend, Session
from vm_builder.machine.timing import Profile, Recorder, Timing
from vm_builder.machine.tvm_builtins import TVM_BUILTINS


class VirtualMachine:
    """Runs an executable on the CPU.

    A packed function that is not built in comes from `registry`, at construction. A delegate is loaded by its entry
    in `backends`, when first called. `max_depth` limits how deep bytecode functions may call one another.
    """

    def __init__(
        self,
        executable: Executable,
        device: str = "cpu",
        *,
        registry: Mapping[str, Kernel] | None = None,
        backends: Mapping[str, Backend] | None = None,
        max_depth: int = 100_000,
    ) -> None:
        _check_device(device)
        self.executable = executable
        self._session = Session({} if backends is None else backends)
        packed = TVM_BUILTINS | PRIMITIVES | self._session.builtins()
        missing = []
        for name in executable.packed_names:
            try:
                packed[name] = packed.get(name) or ({} if registry is None else registry)[name]
            except KeyError:
                missing.append(name)
        if missing:
            raise MissingFunctionError(missing)
        self._interpreter = Interpreter(executable, packed, self, max_depth)
        self._saved: dict[str, Kernel] = {}
        self._inputs: dict[str, list[object]] = {}
        self._outputs: dict[str, object] = {}

    def __getitem__(self, name: str) -> Kernel:
        """A function of the executable, or one made by `save_function`."""
        return self._saved.get(name) or self._interpreter.routines[self.executable.function(name).name]

    def invoke_closure(self, closure: Kernel, *args: object) -> object:
        return closure(*args)

    def reset(self) -> None:
        """Gives every state its initial value again, and unloads the delegates."""
        self._session.reset()

    def set_input(self, func_name: str, /, *args: object, **kwargs: object) -> None:
        """Keeps copies of the arguments for `invoke_stateful`. Python numbers become int32 or float32 tensors."""
        self._inputs[func_name] = self._bind(func_name, args, kwargs)
        self._outputs.pop(func_name, None)

    def invoke_stateful(self, func_name: str) -> None:
        function = self[func_name]
        if func_name not in self._inputs:
            raise UsageError(f"{func_name!r} has no inputs yet; call set_input first")
        self._outputs.pop(func_name, None)
        self._outputs[func_name] = function(*self._inputs[func_name])

    def get_outputs(self, func_name: str) -> object:
        if func_name not in self._outputs:
            raise UsageError(f"{func_name!r} has no outputs yet; call invoke_stateful first")
        return self._outputs[func_name]

    def save_function(
        self, func_name: str, saved_name: str, /, *args: object, include_return: bool = True, **kwargs: object
    ) -> None:
        """Makes `machine[saved_name]()` call `func_name` with these arguments, converted as by `set_input`."""
        if saved_name in self._interpreter.routines:
            raise UsageError(f"{saved_name!r} is a function of the executable; save under another name")
        function, bound = self[func_name], self._bind(func_name, args, kwargs)

        def saved() -> object:
            result = function(*bound)
            return result if include_return else None

        self._saved[saved_name] = saved

    def set_instrument(self, instrument: Kernel | None) -> None:
        """Calls `instrument(function, name, before, result, *args)` around each call; answering 1 before skips it."""
        self._interpreter.hook = instrument

    def profile(self, func_name: str, *args: object) -> Profile:
        """Runs the function once, timing each call. The instrument is not called meanwhile."""
        recorder, instrument = Recorder(), self._interpreter.hook
        self.set_instrument(recorder)
        try:
            return Profile(self[func_name](*args), recorder.calls)
        finally:
            self.set_instrument(instrument)

    def time_evaluator(
        self, func_name: str, dev: str = "cpu", number: int = 10, repeat: int = 1
    ) -> Callable[..., Timing]:
        """A function of the same arguments that warms up once, then times `repeat` rounds of `number` runs."""
        _check_device(dev)
        if min(number, repeat) < 1:
            raise UsageError(f"number and repeat must be at least 1, not {number} and {repeat}")
        function = self[func_name]

        def seconds_per_run(args: Sequence[object]) -> float:
            started = perf_counter()
            for _ in range(number):
                function(*args)
            return (perf_counter() - started) / number

        def evaluate(*args: object) -> Timing:
            function(*args)
            return Timing(tuple(seconds_per_run(args) for _ in range(repeat)))

        return evaluate

    def _bind(self, func_name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> list[object]:
        """Keywords take their own places, and positional arguments fill the rest in order."""
        function = self.executable.function(func_name)
        if unknown := [name for name in kwargs if name not in function.param_names]:
            raise UsageError(f"{func_name!r} has no parameter {unknown[0]!r}; it has {list(function.param_names)}")
        if len(args) + len(kwargs) != function.num_inputs:
            raise UsageError(f"{func_name!r} takes {function.num_inputs} arguments, not {len(args) + len(kwargs)}")
        if kwargs:
            positional = iter(args)
            args = [kwargs[name] if name in kwargs else next(positional) for name in function.param_names]
        return [_stored(arg) for arg in args]


def _stored(value: object) -> object:
    if isinstance(value, tuple | list):
        return tuple(map(_stored, value))
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value)
    if isinstance(value, int) and not -(1 << 31) <= value < 1 << 31:
        raise UsageError(f"{value} does not fit in an int32 tensor; pass a NumPy value of a wider type")
    if isinstance(value, int | float):
        return np.array(value, np.int32 if isinstance(value, int) else np.float32)
    return value


def _check_device(device: object) -> None:
    if not str(device).lower().startswith("cpu"):
        raise UsageError(f"the machine runs only on the CPU, not on {device!r}")
