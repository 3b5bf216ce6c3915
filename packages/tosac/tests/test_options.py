import pytest

from tosac import TosacError
from tosac.cli.arguments import parse_bytes, parse_shape
from tosac.options import Options
from tosac.targets import TARGETS, parse_target


@pytest.mark.parametrize("name", TARGETS)
def test_targets_ignore_letter_case(name):
    assert parse_target(f" {name.upper()} ") == parse_target(name.lower()) == TARGETS[name]


def test_any_specification_is_a_target():
    target = parse_target("tosa-1.1+int+INT16")
    assert (target.name, target.backend) == ("TOSA-1.1+INT+int16", "TOSABackend")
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
        ({"precision": "auto"}, "go together"),
        ({"min_sqnr_db": 30}, "go together"),
        ({"precision": "auto", "min_sqnr_db": float("nan")}, "finite"),
        ({"weight_bits": 2}, "Choose 8 or 4"),
        ({"overrides": {"head": "half"}}, "precision for head"),
        ({"max_sram": 0}, "SRAM limit"),
        ({"max_ram": "512K"}, "The RAM limit"),
        ({"tune": -1}, "tuning budget"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(TosacError, match=message):
        Options(**options)


def test_sizes_and_shapes_as_people_type_them():
    assert set(map(parse_bytes, ["524288", "512k", "512KB", "512 KiB", "0.5M"])) == {524288}
    assert set(map(parse_shape, ["1x3x96", "1,3,96", "(1, 3, 96)", "[1,3,96]", "1X3X96"])) == {(1, 3, 96)}
    for parse, text in ((parse_bytes, "1,5M"), (parse_bytes, "512.000"), (parse_shape, "1x-1"), (parse_shape, "")):
        with pytest.raises(TosacError, match="is not a"):
            parse(text)
