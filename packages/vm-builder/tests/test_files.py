import random
import struct
import tracemalloc

import numpy as np
import pytest

from vm_builder import Executable, FormatError


def exactly(values):
    return [(repr(each), each.tobytes() if isinstance(each, np.ndarray) else None) for each in values]


def rebuilt_from_python(executable):
    scope = {}
    exec(executable.as_python(), scope)
    return scope["executable"]


@pytest.mark.parametrize("again", [rebuilt_from_python, lambda each: Executable.from_bytes(each.to_bytes())])
def test_everything_round_trips(sampler, constants, machine, again):
    copy = again(sampler)
    assert exactly(machine(copy)["main"](1)) == exactly(constants)
    assert machine(copy)["main"](0) is None
    assert (copy.functions, copy.to_bytes()) == (sampler.functions, sampler.to_bytes())


def test_text_and_statistics(sampler):
    assert sampler.as_text().startswith(
        "@add packed_func;\n\n@main:\n  If %0, 3\n  call constants in: f[add], %vm, i-3 dst: %1\n  goto 2\n"
        "  call vm.builtin.copy in: %void dst: %1\n  ret %1\n"
    )
    assert "in: c[0], c[1]," in sampler.as_text()
    for part in ("(# 25): [True, False,", "-0.0, inf, nan", "float64[3, 2]", "(#5): [add, main,", "Instructions: 7"):
        assert part in sampler.stats()


def test_a_failed_save_keeps_the_old_file(sampler, b, tmp_path):
    path = tmp_path / "model.bin"
    sampler.save(path)
    b.convert_constant("\ud800")
    with pytest.raises(UnicodeError):
        b.get().save(path)
    assert Executable.load(path).to_bytes() == sampler.to_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_every_cut_is_a_format_error(sampler):
    data = sampler.to_bytes()
    for length in range(len(data)):
        with pytest.raises(FormatError):
            Executable.from_bytes(data[:length])
    with pytest.raises(FormatError, match="1 bytes follow"):
        Executable.from_bytes(data + b"\0")


def test_loading_verifies(sampler):
    data, branch = sampler.to_bytes(), struct.pack("<3q", 4, 0, 3)
    assert data.count(branch) == 1
    for words, message in [
        ((4, 0, 30), "leaves the function"),
        ((4, 1, 3), "some path"),
        ((4, -1, 3), "not a register"),
    ]:
        with pytest.raises(FormatError, match=message):
            Executable.from_bytes(data.replace(branch, struct.pack("<3q", *words)))


def test_corruption_is_a_format_error_or_a_sound_executable(sampler):
    original, rng, refused = sampler.to_bytes(), random.Random(0), 0
    extremes = [0, 1, 2, -1, -2, 64, 2**31, 2**54, 2**54 + 1, 2**55, 3 << 56, 2**63 - 1, -(2**63)]
    patches = [struct.pack("<q", value) for value in extremes]
    tracemalloc.start()
    try:
        for _ in range(700):
            data = bytearray(original)
            for _ in range(rng.randint(1, 2)):
                patch, at = rng.choice([rng.randbytes(1), rng.choice(patches)]), rng.randrange(len(data) - 8)
                data[at : at + len(patch)] = patch
            try:
                executable = Executable.from_bytes(data)
            except FormatError:
                refused += 1
            else:
                assert Executable.from_bytes(executable.to_bytes()).as_text() == executable.as_text()
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()
    assert 350 < refused < 700
