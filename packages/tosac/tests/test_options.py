from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import tosac
from tosac import TosacError
from tosac.cli.arguments import parse_bytes, parse_shape
from tosac.options import Options
from tosac.targets import TARGETS, parse_target


@pytest.mark.parametrize("name", TARGETS)
def test_targets_ignore_letter_case(name):
    assert parse_target(f" {name.upper()} ").name == parse_target(name.lower()).name == name


def test_any_specification_is_a_target():
    target = parse_target("tosa-1.1+int+INT16")
    assert (target.name, target.backends[0].delegate) == ("TOSA-1.1+INT+int16", "TOSABackend")
    assert target.spec.support_extension("int16")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("ethos-u55-127", "Did you mean ethos-u55-128"),
        ("ethos_u85_256", "Did you mean ethos-u85-256"),
        ("u65-512", "Did you mean ethos-u65-512"),
        ("cuda", "Choose from ethos-u55-32, .*portable"),
        ("TOSA-0.80+BI", "Write it like TOSA-1.0"),
    ],
)
def test_unknown_targets(typed, message):
    with pytest.raises(TosacError, match=message):
        parse_target(typed)


def test_choices_ignore_letter_case_but_module_names_keep_it():
    typed = Options(precision="A16W8", io="UInt8", optimize="Size", overrides={"Head": "FLOAT"})
    assert typed == Options(precision="a16w8", io="uint8", optimize="size", overrides={"Head": "float"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "a16w"}, "Did you mean a16w8"),
        ({"precision": "auto", "min_sqnr_db": float("nan")}, "finite"),
        ({"weight_bits": 2}, "Choose 8 or 4"),
        ({"overrides": {"head": "half"}}, "precision for head"),
        ({"max_sram": 0}, "SRAM limit"),
        ({"max_ram": "512K"}, "The RAM limit"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(TosacError, match=message):
        Options(**options)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sizes": [(1, 4)]}, "option sizes is .* for each input's name"),
        ({"sizes": {0: (1, 4)}}, "option sizes"),
        ({"sizes": {"input": 4}}, "option sizes"),
        ({"sizes": {"input": (1, 4.5)}}, "option sizes"),
        ({"overrides": "int8"}, "option overrides is 'int8'"),
        ({"overrides": {3: "int8"}}, "option overrides"),
        ({"io": {0: "int8"}}, "option io"),
        ({"io": ["int8"]}, "Unknown I/O type"),
        ({"normalize": {"input": (0.5, 0)}}, "positive standard deviation"),
        ({"normalize": (0.5, 0.2)}, "option normalize"),
        ({"weight_bits": np.array([4, 8])}, "Choose 8 or 4"),
        ({"min_sqnr_db": "high"}, "accuracy floor"),
        ({"max_flash": 1.5}, "flash limit"),
        ({"passes": [1]}, "instances of ArmPass"),
        ({"rules": print}, "arm_passes.rule"),
        ({"dump_passes": True}, "Give a path"),
        ({"vela_config": 5}, "Give a path"),
        ({"memory_mode": 5}, "Give a name"),
        ({"trust_pickle": "perhaps"}, "True or False"),
    ],
)
def test_a_keyword_of_the_wrong_type_is_one_error(keywords, message):
    with pytest.raises(TosacError, match=message):
        tosac.compile(nn.Linear(4, 4).eval(), (torch.randn(1, 4),), calibration=torch.randn(8, 4), **keywords)


def test_values_of_numpy_and_torch_are_converted():
    given = Options(
        max_ram=np.int64(4096),
        min_sqnr_db=np.float32(2),
        verify=np.False_,
        sizes={"x": np.array([[1, 4], [1, 8]]), "y": torch.Size([2, 3])},
        normalize={"x": (torch.tensor([0.5, 0.25]), torch.tensor(0.5))},
        dump_passes="~nobody-has-this-name",
    )
    assert type(given.max_ram) is int and (given.max_ram, given.min_sqnr_db, given.verify) == (4096, 2, False)
    assert given.sizes == {"x": [(1, 4), (1, 8)], "y": [(2, 3)]}
    assert given.normalize == {"x": ((0.5, 0.25), (0.5,))}
    assert given.dump_passes == Path("~nobody-has-this-name")


def test_an_override_takes_a_class():
    model, samples = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval(), torch.randn(8, 4)
    plain, by_name, by_class = (
        tosac.compile(model, (samples[:1],), "TOSA-1.0+INT+int16", samples, overrides=overrides).partitions[0].tosa
        for overrides in (None, {"Linear": "a16w8"}, {nn.Linear: "a16w8"})
    )
    assert by_class == by_name != plain


def test_sizes_and_shapes_as_people_type_them():
    assert set(map(parse_bytes, ["524288", "512k", "512KB", "512 KiB", "0.5M"])) == {524288}
    assert set(map(parse_shape, ["1x3x96", "1,3,96", "(1, 3, 96)", "[1,3,96]", "1X3X96"])) == {(1, 3, 96)}
    for parse, text in ((parse_bytes, "1,5M"), (parse_bytes, "512.000"), (parse_shape, "1x-1"), (parse_shape, "")):
        with pytest.raises(TosacError, match="is not a"):
            parse(text)
