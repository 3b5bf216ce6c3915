"""Saving loses no file of the user's, and replaces all of its own or none."""

from pathlib import Path

import pytest
import torch

import tosac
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


def test_a_users_file_is_not_overwritten(small):
    assert small.save_firmware("kws", "NONE").runtime == "none"
    Path("kws/kws.cpp").write_text("mine")
    assert_refused_without_a_trace(lambda: small.save_firmware("kws", "executorch"), "which tosac did not write")


@pytest.mark.parametrize("step", ["os.fsync", "pathlib.Path.replace"])
@pytest.mark.parametrize(
    "save",
    [
        lambda compiled: compiled.save("out/m.pte"),
        lambda compiled: compiled.save_firmware("out/kws"),
        lambda compiled: compiled.save_c_header("out/m.h"),
        lambda compiled: compiled.report.save("out/report.json"),
    ],
    ids=["program", "firmware", "header", "report"],
)
def test_a_full_disk_is_explained(save, step, small, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(step, fail)
    assert_refused_without_a_trace(lambda: save(small), "Cannot write .* Free some space")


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
