import pytest

from arm_passes import ArmPassError, Interface, QuantizationConfig


@pytest.mark.parametrize(
    "wrong", [{"precision": "int16"}, {"weight_bits": 2}, {"io": "int32"}, {"overrides": {"head": "half"}}]
)
def test_an_unknown_choice_is_refused(wrong):
    with pytest.raises(ArmPassError, match="Choose from"):
        QuantizationConfig(**wrong)


def test_an_unknown_type_of_a_port_is_refused():
    with pytest.raises(ArmPassError, match="the type of x cannot be 'int4'"):
        Interface({"x": "int4"})
