"""Each NPU's description agrees with what the verifier lets through for its specification."""

import pytest

from ethosu_backend import NPUS
from tosa_spec import Device, parse_graph, verify

each_npu = pytest.mark.parametrize("npu", NPUS.values(), ids=NPUS)

SHAPES = "%by_two: shape[4] = const [4, 2, 4, 2]  %offset: shape[2] = const [-1, -1]  %border: shape[2] = const [1, 1]"
FEATURES = {
    "has_bool": ("%x: int32[2]", "%y = equal(%x, %x)"),
    "has_gather": ("%x: int8[1,4,2], %at: int32[1,3]", "%y = gather(%x, %at)"),
    "has_bilinear_resize": (
        "%x: int8[1,2,2,1]",
        f"{SHAPES} %y: int32[1,4,4,1] = resize(%x, %by_two, %offset, %border, mode=bilinear)",
    ),
    "has_int16_matmul": ("%x: int16[1,2,2]", "%zero: int16[1] = const [0]  %y = matmul(%x, %x, %zero, %zero)"),
    "has_native_argmax": ("%x: int8[4,4]", "%y = argmax(%x, axis=0)"),
    "can_reverse_last_axis": ("%x: int8[4,4]", "%y = reverse(%x, axis=1)"),
}


def is_legal(npu, inputs, body):
    return not verify(parse_graph(f"graph main({inputs}) {{ {body} return %y }}"), npu.spec)


@each_npu
@pytest.mark.parametrize("feature", FEATURES)
def test_features(npu, feature):
    assert is_legal(npu, *FEATURES[feature]) is getattr(npu, feature)
    assert getattr(Device.for_spec(npu.spec), feature, getattr(npu, feature)) is getattr(npu, feature)


def test_the_u55s_limits():
    npu = NPUS["u55"]
    for excess in 0, 1:
        stride, length = npu.max_stride + excess, npu.max_transposed_axis + excess
        pool = f"%y = max_pool2d(%x, kernel=[2, 1], stride=[{stride}, 1], pad=[1, 0, 0, 0])"
        assert is_legal(npu, f"%x: int8[1,{stride + 1},1,1]", pool) is not bool(excess)
        assert is_legal(npu, f"%x: int8[2,{length}]", "%y = transpose(%x, perms=[1, 0])") is not bool(excess)
