"""Translates the instructions of one method into steps of C."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

import exir_schema as et
from ethosu_sim import Payload
from exir_firmware.c_delegates import CORTEX_M_BACKEND, CDelegate, c_delegate_of, number_of
from exir_firmware.constants import Constants
from exir_firmware.delegates import payload_of
from exir_firmware.errors import FirmwareError
from exir_firmware.names import BAD_INDEX
from exir_firmware.plain.buffer import Buffer
from exir_firmware.plain.kernels import IN_PLACE, KERNELS, Unsupported
from exir_firmware.plain.numbers import ELEMENT_TYPES, HALF_TYPES
from exir_firmware.plain.sizes import Sizes
from exir_firmware.plain.steps import Body, Step
from exir_firmware.plain.views import View
from exir_firmware.signatures import is_bounded
from exir_firmware.states import Place
from exir_firmware.statuses import fail
from vm_builder import failure_of

_ITEM, _VIEW = "aten::_local_scalar_dense", "executorch_prim::et_view.default"
_COPIES = ("aten::_to_copy.out", "aten::copy_")

NewBuffer = Callable[..., Buffer]


class MethodTranslator:
    """One method as C. `unsupported` names the kernels that have none, and `sizes` has the variables it uses."""

    def __init__(
        self,
        program: et.Program,
        plan: et.ExecutionPlan,
        states: Mapping[Place, Buffer],
        constants: Constants,
        new_buffer: NewBuffer,
    ) -> None:
        self._program, self._plan, self._constants, self._new_buffer = program, plan, constants, new_buffer
        self._buffers: dict[Place | int, Buffer] = dict(states.items())
        self.unsupported: list[str] = []
        self.sizes = Sizes(plan, f"shape{[each.name for each in program.execution_plan].index(plan.name)}", self._view)
        self.npu_jobs = 0
        # The runtime points these at other tensors as it goes. Here they have bytes of their own, and are copied to.
        self._variables = {call.move_to for call in plan.calls() if isinstance(call, et.MoveCall)}
        self._variables |= {c.args[-1] for c in plan.calls() if isinstance(c, et.KernelCall) and self._name(c) == _VIEW}
        groups = [list(self._steps(call)) for call in plan.calls()]
        self.inputs, self.outputs = (list(map(self._view, indices)) for indices in (plan.inputs, plan.outputs))
        self.body = Body(
            [step for group in groups for step in group],
            list(accumulate(map(len, groups), initial=0)),
            *([view.buffer for view in views if view.buffer] for views in (self.inputs, self.outputs)),
        )

    def _steps(self, call: et.InstructionArguments) -> Iterator[Step]:
        match call:
            case et.DelegateCall():
                yield from self._delegate(call)
            case et.MoveCall(source, target) if source in self.sizes.scalars:
                yield Step([self.sizes.assigned(target, self.sizes.number(source))])
            case et.MoveCall(source, _) if is_bounded(self._plan.values[source].val):
                self.unsupported.append("a branch with dynamic shapes")
            case et.MoveCall(source, target):
                yield _copy(self._view(target), self._view(source))
            case et.JumpFalseCall(index, destination):
                value, jump = self._plan.values[index].val, f"goto step_{destination};"
                if isinstance(value, et.Tensor):
                    flag = self._view(index)
                    yield Step([f"if (!{flag.element('')}) {jump}"], _buffers_of([flag]), jump=destination)
                elif index in self.sizes.scalars:
                    yield Step([f"if (!{self.sizes.number(index)}) {jump}"], jump=destination)
                elif value == et.Bool(False):
                    yield Step([jump], jump=destination)
            case et.KernelCall() if reason := failure_of(self._plan, call):
                yield Step([fail(reason)])
            case et.KernelCall():
                try:
                    yield self._kernel(self._name(call), call.args)
                except Unsupported as reason:
                    self.unsupported.append(f"{self._name(call)} {reason}".strip())

    def _delegate(self, call: et.DelegateCall) -> Iterator[Step]:
        delegate = self._plan.delegates[call.delegate_index]
        payload = (c_delegate_of if delegate.id == CORTEX_M_BACKEND else payload_of)(self._program, delegate)
        scratch, views = self._new_buffer(payload.scratch_size, is_scratch=True), list(map(self._view, call.args))
        ports = [self._new_buffer(p.size, port=(scratch, p.offset)) for p in (*payload.inputs, *payload.outputs)]
        count = len(payload.inputs)
        for port, view in zip(ports[:count], views, strict=False):
            yield _copy(port, view)
        yield Step(self._running(call, payload, scratch), ports[:count], ports[count:], scratch=scratch)
        for port, view in zip(ports[count:], views[count:], strict=True):
            yield _copy(view, port)

    def _running(self, call: et.DelegateCall, payload: Payload | CDelegate, scratch: Buffer) -> list[str]:
        if isinstance(payload, CDelegate):
            constants = self._constants.add(payload.constants)
            return [
                f"TOSAC_BEFORE_LAYERS({number_of(self._program, self._plan, call.delegate_index)});",
                f"if ({payload.entry}({constants}, {scratch.name}) != 0) {fail(BAD_INDEX)}",
            ]
        commands, weights = (self._constants.add(data) for data in (payload.commands, payload.weights))
        operands = f"{commands}, {len(payload.commands)}, {weights}, {len(payload.weights)}"
        self.npu_jobs += 1
        start = f"return start_npu(job, {self.npu_jobs}, {operands}, {scratch.name}, {scratch.size});"
        return [start, f"after_npu_{self.npu_jobs}:;"]

    def _kernel(self, name: str, args: list[int]) -> Step:
        if name == _ITEM and "float" not in (x := self._view(args[0])).dtype.dtype_name:
            return Step([self.sizes.assigned(args[-1], x.element(""))], _buffers_of([x]))
        if step := self.sizes.step(name, args):
            return step
        if name == _VIEW:
            return _copy(self._view(args[-1]), self._view(args[0]))
        if name not in KERNELS:
            raise Unsupported("")
        *arguments, returned = map(self._argument, args)  # the last one repeats the results
        views, results = _views_in(arguments), _views_in([returned])
        known = ELEMENT_TYPES + HALF_TYPES * (name in _COPIES)
        if odd := [view.dtype.dtype_name for view in views if view.dtype not in known]:
            raise Unsupported(f"on {odd[0]}")
        operands = views if name in IN_PLACE else views[1:] if name.endswith("_") else views[: -len(results)]
        if name == "aten::copy_" and (operands[0].shape, operands[0].dtype) == (results[0].shape, results[0].dtype):
            return _copy(results[0], operands[0])
        kernels = KERNELS[name](*arguments) if any(result.count for result in results) else []
        return Step([f"/* {name} */"], _buffers_of(operands), _buffers_of(results), kernels=kernels)

    def _name(self, call: et.KernelCall) -> str:
        return str(self._plan.operators[call.op_index])

    def _argument(self, index: int) -> object:
        match self._plan.values[index].val:
            case et.Tensor():
                return self._view(index)
            case et.Int(value) | et.Double(value) | et.Bool(value) | et.String(value):
                return value
            case et.DoubleList(numbers):
                return list(numbers)
            case et.IntList(items) | et.TensorList(items) | et.OptionalTensorList(items):
                return [None if item < 0 else self._argument(item) for item in items]
        return None

    def _view(self, index: int) -> View:
        """A tensor's view. Those at one place in an arena share a buffer: they are views, or never live together."""
        tensor = self._plan.values[index].val
        if not isinstance(tensor, et.Tensor):
            raise FirmwareError(f"Without a runtime, {self._plan.name} can only take, move and return tensors.")
        if tensor.dim_order != sorted(tensor.dim_order):
            raise FirmwareError("Without a runtime, tensors must be in row-major order. Use the runtime executorch.")
        key = index if index in self._variables else Place.of(tensor)
        if key is None:
            address = self._constants.add(self._program.tensor_data(tensor) or b"")
            return View.whole(address, None, tensor.scalar_type, tensor.sizes)
        if key not in self._buffers:
            self._buffers[key] = self._new_buffer(tensor.nbytes)
        return View.whole(self._buffers[key].name, self._buffers[key], tensor.scalar_type, tensor.sizes)


def _copy(target: View | Buffer, source: View | Buffer) -> Step:
    into, out_of = (each if isinstance(each, Buffer) else each.buffer for each in (target, source))
    assert into is not None
    address = source.name if isinstance(source, Buffer) else source.address
    code = [f"memmove({into.name}, {address}, {into.size});"]
    return Step(code, [out_of] if out_of else [], [into], is_copy=out_of is not None)


def _views_in(arguments: list[object]) -> list[View]:
    flat = [item for each in arguments for item in (each if isinstance(each, list) else [each])]
    return [each for each in flat if isinstance(each, View)]


def _buffers_of(views: list[View]) -> list[Buffer]:
    return [view.buffer for view in views if view.buffer]
