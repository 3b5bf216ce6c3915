"""Writing a folder loses no file of the user's, and replaces all of its own or none."""

import itertools
import json
import pkgutil
from pathlib import Path

import numpy as np
import pytest

from exir_firmware import FirmwareError, read_manifest, write_c_header
from exir_schema import ExirError


def everything():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused_without_a_trace(action, message):
    before = everything()
    with pytest.raises(FirmwareError, match=message):
        action()
    assert everything() == before


def test_only_the_files_of_the_earlier_firmware_are_replaced_or_removed(save):
    save("kws", "executorch")
    Path("kws/main.c").write_text("mine")
    Path("kws/executorch.cmake").write_text("changed by me")
    Path("kws/kws.h").write_bytes(Path("kws/kws.h").read_bytes().replace(b"\n", b"\r\n"))
    save("kws", "none")
    ours = {"kws.c", "kws.h", "CMakeLists.txt", "README.md", "kws.mk", "kws.clayer.yml"}
    ours |= {"zephyr/module.yml", "zephyr/Kconfig", "zephyr/CMakeLists.txt"}
    assert read_manifest("kws").files.keys() == ours
    found = {path.relative_to("kws").as_posix() for path in Path("kws").rglob("*") if path.is_file()}
    assert found == {*ours, "firmware.json", "main.c", "executorch.cmake"}
    assert Path("kws/executorch.cmake").read_text() == "changed by me"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kws.cpp", r"kws\.cpp, which tosac did not write"),
        ("CMakeLists.txt", r"CMakeLists\.txt, which has been changed"),
        ("firmware.json", "is damaged.* new or empty folder"),
    ],
)
def test_a_users_file_is_not_overwritten(name, message, save):
    save("kws", "none")
    Path("kws", name).write_text("mine")
    assert_refused_without_a_trace(lambda: save("kws", "executorch"), message)


def test_a_folder_without_a_manifest_keeps_its_files(save):
    Path("README.md").write_text("mine")
    assert_refused_without_a_trace(lambda: save("."), r"would overwrite README\.md")


@pytest.mark.parametrize("file", ["kws/kws.h", "kws/zephyr/Kconfig", "kws/zephyr/../kws.h"])
def test_a_header_does_not_take_the_place_of_the_firmwares(file, save, squaring):
    save("kws")
    assert_refused_without_a_trace(lambda: write_c_header(squaring(), file), "a file of the firmware")
    write_c_header(squaring(), "kws/zephyr/kws.h")


@pytest.mark.parametrize(
    "change",
    [
        {"version": 3},
        {"files": {"../outside.c": None}},
        {"name": "a b"},
        {"runtime": "other"},
        {"methods": []},
        {"methods": [{"name": "forward"}]},
        {"ram": "1"},
    ],
    ids=str,
)
def test_a_manifest_is_checked_against_its_schema(change, save):
    save("kws", "none")
    Path("kws/firmware.json").write_text(json.dumps(json.loads(Path("kws/firmware.json").read_text()) | change))
    assert_refused_without_a_trace(lambda: save("kws"), f"is damaged.*{next(iter(change))}")


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("step", ["os.fsync", "pathlib.Path.replace"])
@pytest.mark.parametrize("is_new", [False, True])
def test_a_failure_at_any_step_leaves_the_folder_as_it_was(is_new, step, error, save, monkeypatch):
    if not is_new:
        save("deep/kws", "none")
    before, real = everything(), pkgutil.resolve_name(step)
    for failing in itertools.count():
        calls = itertools.count()

        def fail_once(*args, calls=calls, failing=failing):
            if next(calls) == failing:
                raise error
            return real(*args)

        monkeypatch.setattr(step, fail_once)
        try:
            save("deep/kws", "executorch")
            break
        except (ExirError, KeyboardInterrupt):
            assert everything() == before
    assert failing >= 7 and len(list(Path("deep/kws").iterdir())) == 8


@pytest.mark.parametrize(
    ("folder", "name"),
    [("Wake Word-2", "wake_word_2"), ('* "$(x)\\', "x"), ("7", "model_7"), ("string", "model_string")],
)
def test_any_names_give_valid_c(folder, name, save, on_host):
    x, methods = np.float32([1, -2, 3, 0.5]), ('a */ "b" ??/', "A b", "self", "é")
    assert save(folder, "none", methods).name == name
    firmware = on_host(folder)
    firmware.call("self_test")
    assert all(np.array_equal(firmware.run([x], method)[0], x * x) for method in methods)
    firmware.call("run")
