"""Saving loses no file of the user's, and replaces all of its own or none."""

import itertools
import json
import pkgutil
from pathlib import Path

import pytest
import torch

import tosac
from exir_firmware import read_manifest
from tosac import TosacError
from tosac.cli import main
from tosac_tests.judging import net


@pytest.fixture(scope="module")
def small():
    return tosac.compile(net(lambda m, x: x * x), (torch.randn(4),), "portable")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def everything():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused_without_a_trace(action, message):
    before = everything()
    with pytest.raises(TosacError, match=message):
        action()
    assert everything() == before


def test_only_the_files_of_the_earlier_firmware_are_replaced_or_removed(small):
    small.save_firmware("kws", "executorch")
    Path("kws/main.c").write_text("mine")
    Path("kws/executorch.cmake").write_text("changed by me")
    Path("kws/kws.h").write_bytes(Path("kws/kws.h").read_bytes().replace(b"\n", b"\r\n"))
    small.save_firmware("kws", "NONE")
    ours = {"kws.c", "kws.h", "CMakeLists.txt", "README.md"}
    assert read_manifest(Path("kws")).files.keys() == ours
    assert {path.name for path in Path("kws").iterdir()} == {*ours, "firmware.json", "main.c", "executorch.cmake"}
    assert Path("kws/executorch.cmake").read_text() == "changed by me"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kws.cpp", r"kws\.cpp, which tosac did not write"),
        ("CMakeLists.txt", r"CMakeLists\.txt, which has been changed"),
        ("firmware.json", "is damaged.* new or empty folder"),
    ],
)
def test_a_users_file_is_not_overwritten(name, message, small):
    small.save_firmware("kws", "none")
    Path("kws", name).write_text("mine")
    assert_refused_without_a_trace(lambda: small.save_firmware("kws", "executorch"), message)


def test_a_folder_without_a_manifest_keeps_its_files(small):
    Path("README.md").write_text("mine")
    assert_refused_without_a_trace(lambda: small.save_firmware("."), r"would overwrite README\.md")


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
def test_a_manifest_is_checked_against_its_schema(change, small):
    small.save_firmware("kws", "none")
    Path("kws/firmware.json").write_text(json.dumps(json.loads(Path("kws/firmware.json").read_text()) | change))
    assert_refused_without_a_trace(lambda: small.save_firmware("kws"), f"is damaged.*{next(iter(change))}")


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("step", ["os.fsync", "pathlib.Path.replace"])
@pytest.mark.parametrize("is_new", [False, True])
def test_a_failure_at_any_step_leaves_the_folder_as_it_was(is_new, step, error, small, monkeypatch):
    if not is_new:
        small.save_firmware("deep/kws", "none")
    before, real = everything(), pkgutil.resolve_name(step)
    for failing in itertools.count():
        calls = itertools.count()

        def fail_once(*args, calls=calls, failing=failing):
            if next(calls) == failing:
                raise error
            return real(*args)

        monkeypatch.setattr(step, fail_once)
        try:
            small.save_firmware("deep/kws", "executorch")
            break
        except (TosacError, KeyboardInterrupt):
            assert everything() == before
    assert failing >= 7 and len(list(Path("deep/kws").iterdir())) == 7


def test_a_header_does_not_take_the_place_of_the_firmwares(small, capsys):
    torch.export.save(torch.export.export(net(lambda m, x: x * x), (torch.randn(4),)), "m.pt2")
    before = everything()
    with pytest.raises(SystemExit, match=r"^1$"):
        main(
            [
                "compile",
                "m.pt2",
                "-t",
                "portable",
                "--firmware",
                "kws",
                "--report",
                "r.json",
                "--c-header",
                "kws/kws.h",
                "-q",
            ]
        )
    assert "would overwrite another file" in capsys.readouterr().err and everything() == before
    small.save_firmware("kws")
    assert_refused_without_a_trace(lambda: small.save_c_header("kws/kws.h"), "a file of the firmware")


def test_a_tilde_that_names_no_user_is_part_of_the_name(small):
    small.save("~no such user.pte")
    small.save_firmware("~no such user")
    assert Path("~no such user.pte").is_file() and Path("~no such user/no_such_user.h").is_file()


def test_a_replaced_file_keeps_its_mode_and_its_link(small):
    Path("real.pte").touch(0o600)
    Path("link.pte").symlink_to("real.pte")
    small.save("link.pte")
    status = Path("real.pte").stat()
    assert Path("link.pte").is_symlink() and (status.st_mode & 0o777, status.st_size) == (
        0o600,
        small.report.memory.flash,
    )
