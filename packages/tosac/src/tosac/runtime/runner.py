"""Runs an ExecuTorch program on the host."""

import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from typing import TypeAlias, cast

import torch

import exir_schema
import tosa_spec
from ethosu_backend import EthosUBackend
from ethosu_sim import Payload, Simulator, SimulatorError
from exir_firmware import TOKEN
from exir_schema import FORWARD
from tosa_opt import Backend, interpreter_of
from tosac.build.arrays import Array, dtype_name, to_array, to_tensor
from tosac.errors import TosacError
from tosac.payloads import graph_in
from tosac.runtime.delegates import Delegate, InterpretedDelegate, SimulatedDelegate
from tosac.runtime.kernels import host_kernel, torch_dtype
from vm_builder import MissingFunctionError, VirtualMachine, VMError, from_program

Graphs: TypeAlias = Sequence[tosa_spec.Graph | Delegate]


@dataclass(frozen=True)
class TensorType:
    """An input or output. `name` is empty where the file has none. If it `is_bounded`, it may be smaller."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_bounded: bool = False

    def takes(self, given: torch.Tensor) -> bool:
        is_within = given.dim() == len(self.shape) and all(map(operator.le, given.shape, self.shape))
        return given.dtype == self.dtype and (is_within if self.is_bounded else given.shape == self.shape)


class HostMachine:
    """Some methods of a program, loaded with one set of arenas. `graphs` has an entry for each, as for `HostRunner`."""

    def __init__(self, program: exir_schema.Program, graphs: Mapping[str, Graphs]) -> None:
        with _reported("This program cannot run on the host"):
            plans = list(map(program.method, graphs))
            delegates = {plan.name: _delegates(program, plan, graphs[plan.name]) for plan in plans}
            is_static = all(t.shape_dynamism == exir_schema.TensorShapeDynamism.STATIC for t in program.tensors())
            kernels = {name: host_kernel(name, is_static) for plan in plans for name in map(str, plan.operators)}
            # Each method numbers its own delegates, so each gets a back end of its own.
            plans = [replace(plan, delegates=[replace(d, id=plan.name) for d in plan.delegates]) for plan in plans]
            plans += [_only_token(plan) for plan in program.execution_plan if plan.name not in graphs]
            self.machine = VirtualMachine(
                from_program(replace(program, execution_plan=plans), share_arenas=True),
                registry={name: kernel for name, kernel in kernels.items() if kernel},
                backends=dict.fromkeys(delegates, lambda loaded: delegates[loaded.backend][loaded.index]),
            )


class HostRunner:
    """Runs a method of a program: kernels by torch, and delegate `i` by interpreting or calling `graphs[i]`.

    A delegate that is not listed executes its own payload. State carries over from one call to the next, and among
    the runners of one `machine`, which then supplies the graphs.
    """

    failure = TosacError

    def __init__(
        self,
        program: exir_schema.Program,
        graphs: Graphs = (),
        *,
        method: str = FORWARD,
        machine: HostMachine | None = None,
    ) -> None:
        with _reported("This program cannot run on the host"):
            plan = program.method(method)
            # ExecuTorch's exporter keeps a Python number as an input, which can only have its exported value.
            self._parameters = [plan.values[index].val for index in plan.inputs]
            self.inputs = [_tensor_type(each) for each in self._parameters if isinstance(each, exir_schema.Tensor)]
            self.outputs = [_tensor_type(plan.values[index].val) for index in plan.outputs]
        host = machine or HostMachine(program, {method: graphs})
        self._method, self._machine = method, host.machine

    def run(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if len(inputs) != len(self.inputs):
            raise TosacError(f"The program takes {len(self.inputs)} inputs, but {len(inputs)} were given.")
        for position, (given, wanted) in enumerate(zip(inputs, self.inputs, strict=True)):
            if not wanted.takes(given):
                raise TosacError(
                    f"Input {wanted.name or position} is {dtype_name(given.dtype)}{list(given.shape)}, "
                    f"but the program takes {'at most ' * wanted.is_bounded}"
                    f"{dtype_name(wanted.dtype)}{list(wanted.shape)}."
                )
        arrays = map(to_array, inputs)
        arguments = [
            next(arrays) if isinstance(each, exir_schema.Tensor) else next(iter(astuple(each)), None)
            for each in self._parameters
        ]
        with _reported("The program failed on these inputs"), warnings.catch_warnings():
            # Constants are read-only arrays, which kernels only read.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return [to_tensor(array) for array in cast(Sequence[Array], self._machine[self._method](*arguments))]

    def reset(self) -> None:
        """Gives every state its initial value again."""
        self._machine.reset()


def host_runners(program: exir_schema.Program, graphs: Mapping[str, Graphs]) -> dict[str, HostRunner]:
    """A runner for each method in `graphs`. They share their state."""
    machine = HostMachine(program, graphs)
    return {name: HostRunner(program, method=name, machine=machine) for name in graphs}


def sharing_runners(
    program: exir_schema.Program, graphs: Mapping[str, Sequence[tosa_spec.Graph]]
) -> dict[str, HostRunner]:
    """Like `host_runners`, with the interpreters that verification uses, and with what those have worked out."""
    with _reported("This program cannot run on the host"):
        delegates = {name: [InterpretedDelegate(g, interpreter_of(g)) for g in own] for name, own in graphs.items()}
    return host_runners(program, delegates)


def payload_runners(
    program: exir_schema.Program, graphs: Mapping[str, Sequence[tosa_spec.Graph]], backends: Sequence[Backend]
) -> dict[str, HostRunner]:
    """Runners whose delegates are executed from their payloads, by their back ends. The graphs give only the ports."""
    loaders, named_data = {backend.delegate: backend.load for backend in backends}, program.named_blobs()
    with _reported("This program cannot run on the host"):
        delegates = {
            name: [
                InterpretedDelegate(graph, loaders[delegate.id](program.delegate_data(delegate), named_data))
                for graph, delegate in zip(own, program.method(name).delegates, strict=True)
            ]
            for name, own in graphs.items()
        }
    return host_runners(program, delegates)


def _only_token(plan: exir_schema.ExecutionPlan) -> exir_schema.ExecutionPlan:
    """Stands for a method that will not be called. Loading it may be what lets the others run."""
    tensors = ((value, value.val) for value in plan.values if isinstance(value.val, exir_schema.Tensor))
    values = [value for value, tensor in tensors if tensor.name == TOKEN]
    sizes = plan.non_const_buffer_sizes if values else [0]
    return exir_schema.ExecutionPlan(
        plan.name, values=values, chains=[exir_schema.Chain()], non_const_buffer_sizes=sizes
    )


def _delegates(program: exir_schema.Program, plan: exir_schema.ExecutionPlan, graphs: Graphs) -> list[Delegate]:
    given = [InterpretedDelegate(each) if isinstance(each, tosa_spec.Graph) else each for each in graphs]
    return given + [payload_delegate(program, delegate) for delegate in plan.delegates[len(graphs) :]]


def payload_delegate(program: exir_schema.Program, delegate: exir_schema.BackendDelegate) -> Delegate:
    data = program.delegate_data(delegate)
    if delegate.id == EthosUBackend.delegate:
        return SimulatedDelegate(Simulator(Payload.read(data, program.named_blobs())))
    if (tosa := graph_in(delegate.id, data)) is not None:
        return InterpretedDelegate(tosa_spec.read_graph(bytes(tosa)))
    raise TosacError(f"A delegate for {delegate.id} runs on the host only from the TOSA graph it was compiled from.")


def _tensor_type(value: exir_schema.KernelTypes) -> TensorType:
    if not isinstance(value, exir_schema.Tensor):
        raise TosacError(
            f"The program returns a value of type {type(value).__name__}; only tensors can be returned here."
        )
    is_bounded = value.shape_dynamism != exir_schema.TensorShapeDynamism.STATIC
    return TensorType(value.name, tuple(value.sizes), torch_dtype(value.scalar_type), is_bounded)


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except MissingFunctionError as error:
        raise TosacError(
            f"{what}: it calls {', '.join(error.names)}, and only ExecuTorch's stock kernels run here. "
            "Run it in a runtime that has that kernel."
        ) from error
    except (
        VMError,
        SimulatorError,
        exir_schema.ExirError,
        tosa_spec.TosaError,
        RuntimeError,
        IndexError,
        TypeError,
        ValueError,
    ) as error:
        raise TosacError(" ".join([f"{what}: {error}", *getattr(error, "__notes__", ())])) from error
