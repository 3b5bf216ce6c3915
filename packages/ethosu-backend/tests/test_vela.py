"""Vela's configuration, and its process."""

import pytest
from small_graphs import convolutions, emitted

from ethosu_backend import EthosUBackend, vela_process
from ethosu_backend.vela_config import VELA_FOLDER
from tosa_opt import BackendError, BackendRejected

TOSA, U55 = convolutions(3), EthosUBackend("ethos-u55-128")


def test_own_ini_file_as_windows_saves_it(tmp_path):
    ini = tmp_path / "ma carte électronique.ini"
    text = (VELA_FOLDER / "config_files/Arm/vela.ini").read_text()
    text = "# réglages\n" + text.replace("Sram_clock", "sram_clock").replace("_port=", "_PORT: ")
    text += "[System_Config.Board]\ninherit=System_Config.Ethos_U55_High_End_Embedded\ncore_clock = 1e6 ; 1 MHz\n"
    ini.write_text(text, encoding="utf-8-sig", newline="\r\n")
    board = emitted(TOSA, EthosUBackend(U55.name, vela_config=ini, system_config="board"))
    assert board.payload == emitted(TOSA, U55).payload
    assert board.estimate.seconds == board.estimate.cycles / 1e6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("core_clock=1", "no section headers"),
        ("[System_Config.Mine]", "Choose from Mine"),
        ("[System_Config.Ethos_U55_High_End_Embedded]\ninherit=System_Config.Ethos_U55_High_End_Embedded", "itself"),
    ],
)
def test_bad_ini_files(text, message, tmp_path):
    if text:
        (tmp_path / "vela.ini").write_text(text)
    with pytest.raises(BackendError, match=message):
        EthosUBackend(U55.name, vela_config=tmp_path / "vela.ini").check()


def test_a_memory_that_the_board_lacks_is_not_blamed_on_the_graph(tmp_path):
    (bare := tmp_path / "bare.ini").write_text("[System_Config.Bare]\n[Memory_Mode.Shared_Sram]\n")
    for settings in {"memory_mode": "Dedicated_Sram"}, {"vela_config": bare, "system_config": "Bare"}:
        with pytest.raises(BackendError, match="_Sram") as raised:
            emitted(TOSA, EthosUBackend(U55.name, **settings))
        assert not isinstance(raised.value, BackendRejected)


def test_a_native_crash_is_a_refusal(tmp_path, monkeypatch):
    (tmp_path / "crash.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGSEGV)")
    monkeypatch.setattr(vela_process, "__file__", str(tmp_path / "crash.py"))
    with pytest.raises(BackendRejected, match=r"Vela crashed \(Segmentation fault"):
        emitted(TOSA, U55)
