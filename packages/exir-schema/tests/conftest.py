import struct

import pytest

import exir_schema as ex


@pytest.fixture
def program():
    """A valid program with every kind of value, instruction and data."""

    def vector(offset=None):
        place = None if offset is None else ex.AllocationDetails.at(1, offset)
        return ex.Tensor.contiguous(ex.ScalarType.FLOAT, [4], place)

    x, weight, state, result, merged = vector(0), vector(), vector(16), vector(2**32 + 32), vector()
    values = [
        *(x, weight, state, result, merged),
        *(ex.Int(1), ex.Bool(False), ex.Double(-0.5), ex.String("größe"), ex.Null()),
        *(ex.IntList([5, 5]), ex.DoubleList([0.25]), ex.BoolList([True, False])),
        *(ex.TensorList([0, 1]), ex.OptionalTensorList([-1, 2])),
    ]
    calls = [
        ex.KernelCall(0, [0, 1, 5, 3, 3]),
        ex.JumpFalseCall(6, 3),
        ex.DelegateCall(0, [3, 2], [ex.DelegateScratch(ex.AllocationDetails.at(1, 64), 100)]),
        ex.MoveCall(3, 4),
        ex.FreeCall(0),
    ]
    trace = [ex.FrameList([ex.Frame("model.py", 7, "forward", "x + w")]) for _ in calls]
    program = ex.Program()
    delegate = ex.BackendDelegate("Npu", program.add_delegate_data(b"payload"), [ex.CompileSpec("level", b"\x00\xff")])
    program.execution_plan = [
        ex.ExecutionPlan(
            "forward",
            ex.ContainerMetadata("in", "out"),
            [ex.EValue(value) for value in values],
            inputs=[0],
            outputs=[4],
            chains=[ex.Chain([0], [4], [ex.Instruction(call) for call in calls], trace)],
            operators=[ex.Operator("aten::add", "out")],
            delegates=[delegate],
            non_const_buffer_sizes=[0, 2**32 + 48],
            non_const_buffer_device=[ex.NonConstBufferDevice(1, ex.DeviceType.CUDA, 1)],
        ),
        ex.ExecutionPlan("answer", values=[ex.EValue(ex.Int(42))], outputs=[0], chains=[ex.Chain()]),
    ]
    program.set_tensor_data(weight, struct.pack("<4f", 1, 2, 3, 4))
    program.set_tensor_data(state, struct.pack("<4f", 5, 6, 7, 8))
    program.set_named_blob("table", b"looked up by key")
    return program


@pytest.fixture
def holding():
    """Makes a program whose one method holds these values. Bytes become uint8 constants."""

    def make(*values):
        plan = ex.ExecutionPlan("forward", chains=[ex.Chain()])
        program = ex.Program(execution_plan=[plan])
        for value in values:
            if isinstance(value, bytes | memoryview):
                data, value = value, ex.Tensor.contiguous(ex.ScalarType.BYTE, [len(value)])
                program.set_tensor_data(value, data)
            plan.values.append(ex.EValue(value))
        return program

    return make
