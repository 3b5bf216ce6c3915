import asyncio
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from packaging.version import Version

from tosa_spec import (
    Tosa_1_00,
    Tosa_1_1,
    TosaLoweringContext,
    TosaSpecification,
    TosaSpecMapping,
    get_context_shape_env,
    get_context_spec,
    tosa_spec_in_set,
)

parse = TosaSpecification.create_from_string


def test_fields_and_printing():
    spec = parse("TOSA-1.0.2+u55+int4+8k+FP+dynamic+doubleround+INT")
    assert repr(spec) == str(spec) == "TOSA-1.0.2+INT+FP+int4+doubleround+dynamic+8k+u55"
    assert (type(spec), spec.version, spec.level_8k, spec.is_U55_subset) == (Tosa_1_00, Version("1.0.2"), True, True)
    assert spec.support_integer() and spec.support_float() and spec.support_extension("int4")
    assert not spec.support_extension("int16") and not spec.support_extension("nonsense")
    assert type(parse("TOSA-1.1+FP+mxfp+shape")) is Tosa_1_1


def test_equal_specifications_hash_alike():
    same = [parse("TOSA-1.0+INT+FP+cf+var"), parse("TOSA-1.0.0+var+cf+FP+INT")]
    assert len({*same, pickle.loads(pickle.dumps(same[0]))}) == 1
    texts = ["1.0+INT", "1.1+INT", "1.0.1+INT", "1.0+FP", "1.0+INT+int16", "1.0+INT+8k", "1.0+INT+u55"]
    assert len({parse(f"TOSA-{text}") for text in texts}) == len(texts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("TOSA-1.0+INT+INT", "'INT' is given more than once"),
        ("TOSA-1.0+INT+int4+int4", "more than once"),
        ("TOSA-1.0+INT+u55+u55", "more than once"),
        ("TOSA-1.0+FP+u55", "'u55' is not valid"),
        ("TOSA-1.0+INT+bf16", "'bf16' is not valid .* use: INT, FP, int16"),
        ("TOSA-1.0+INT+int64", "'int64' is not valid"),
        ("TOSA-1.0+int", "'int' is not valid"),
        ("TOSA-1.0+INT\n", "is not valid"),
        ("TOSA-1.0+INT+", "'' is not valid"),
        ("TOSA-1.0+8k", "needs a profile"),
        ("TOSA-1+INT", "not a TOSA specification"),
        ("TOSA-0.80+BI", "not a TOSA version; use: 1.0, 1.1"),
    ],
)
def test_bad_strings(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


def test_the_constructor_checks_and_copies():
    extras = ["INT", "int16"]
    spec = Tosa_1_00(Version("1.0"), extras)
    assert extras == ["INT", "int16"]
    extras.append("u55")
    assert spec == parse("TOSA-1.0+INT+int16")
    with pytest.raises(AttributeError):
        spec.is_U55_subset = True
    for version in ("7.3", "1.1", "1.0rc1", "1"):
        with pytest.raises(ValueError, match=r"for version 1\.0"):
            Tosa_1_00(Version(version), ["INT"])


def test_listings():
    everything = TosaSpecification.all_versions_and_profiles()
    assert list(map(str, everything)) == ["TOSA-1.0+INT", "TOSA-1.0+FP", "TOSA-1.1+INT", "TOSA-1.1+FP"]
    assert TosaSpecification.all_versions_for_profile("fp") == everything[1::2]
    assert TosaSpecification.all_profiles_for_version("TOSA-1.1.3") == everything[2:]
    assert TosaSpecification.all_profiles_for_version(Version("1.0")) == everything[:2]
    for bad in ("2.0", "x"):
        with pytest.raises(ValueError, match="use: "):
            TosaSpecification.all_profiles_for_version(bad)
        with pytest.raises(ValueError, match="use: "):
            TosaSpecification.all_versions_for_profile(bad)


def test_sets_and_mappings_match_on_version_and_profile(spec):
    assert tosa_spec_in_set(spec("INT+FP"), {spec("INT+FP")})
    assert tosa_spec_in_set(spec("INT+FP+int4"), {spec("INT+int16")})
    assert not tosa_spec_in_set(spec("INT"), {spec("FP"), parse("TOSA-1.1+INT")})
    mapping = TosaSpecMapping[str]()
    for tokens, value in (("INT", "a"), ("FP", "b"), ("FP", "a")):
        mapping.add(spec(tokens), value)
    assert mapping.get(parse("TOSA-1.0.1+INT+FP+cf")) == ["b", "a", "a"]
    with pytest.raises(KeyError):
        mapping.get(parse("TOSA-1.1+INT"))
    for tokens in ("INT+FP", "INT+u55", "INT+int4"):
        with pytest.raises(ValueError, match="one profile"):
            mapping.add(spec(tokens), "c")


def test_contexts_nest_and_re_enter(spec):
    outer = TosaLoweringContext(spec("INT"), shape_env="env")
    with outer as entered:
        with pytest.raises(RuntimeError, match="no ShapeEnv"), outer, TosaLoweringContext(spec("FP")):
            assert get_context_spec() == spec("FP")
            get_context_shape_env()
        assert (entered, get_context_spec(), get_context_shape_env()) == (outer, spec("INT"), "env")
    with pytest.raises(RuntimeError, match="no TOSA specification"):
        get_context_spec()


def test_threads_and_tasks_share_a_context_object(spec):
    shared, barrier = TosaLoweringContext(spec("INT")), Barrier(2)

    def work():
        before = TosaLoweringContext.tosa_spec_var.get(None)
        with shared:
            barrier.wait(10)
            return before, get_context_spec()

    async def task():
        with shared:
            await asyncio.sleep(0)
            inside = get_context_spec()
        return inside, get_context_spec()

    async def both():
        return await asyncio.gather(task(), task())

    with TosaLoweringContext(spec("FP")), ThreadPoolExecutor(2) as pool:
        assert [job.result() for job in [pool.submit(work), pool.submit(work)]] == [(None, spec("INT"))] * 2
        assert asyncio.run(both()) == [(spec("INT"), spec("FP"))] * 2


def test_importing_needs_no_torch():
    assert (
        subprocess.run([sys.executable, "-c", "import sys, tosa_spec; sys.exit('torch' in sys.modules)"]).returncode
        == 0
    )
