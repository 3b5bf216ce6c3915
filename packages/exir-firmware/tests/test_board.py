"""Plain firmware, built by Arm's GCC and run in QEMU."""

import os
from pathlib import Path

import numpy as np
import pytest

from exir_firmware import Board, FirmwareError, missing_tools, write_firmware

pytestmark = pytest.mark.skipif(
    bool(missing_tools()) and "TOSAC_REQUIRE_BOARD" not in os.environ, reason="needs Arm's GCC, QEMU and CMake"
)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return tmp_path_factory.mktemp("build")


@pytest.fixture
def with_run(save, tmp_path):
    """Writes firmware whose `kws_run` starts with a statement."""

    def write(statement):
        save("kws", "none")
        source = tmp_path / "kws" / "kws.c"
        source.write_text(source.read_text().replace("int kws_run(void) {", f"int kws_run(void) {{ {statement}"))
        return source.parent

    return write


def test_the_board_gives_the_graphs_bits_in_the_stated_ram(linear, linear_calls, build):
    manifest = write_firmware(linear, "net", "none")
    with Board.started("net", build=build) as board:
        assert list(board.self_test()) == ["forward"] and board.sizes.ram + board.heap == manifest.ram
        assert all(np.array_equal(board.run([x]).outputs[0], y) for x, y in linear_calls)
        with pytest.raises(FirmwareError, match=r"forward takes float32\[1, 16\], but was given nothing"):
            board.run([])


def test_instructions_are_counted_exactly(with_run, build):
    loop = 'int n = 10000000; __asm__ volatile("1: subs %0, #1\\n bne 1b" : "+r"(n) : : "cc"); return 0;'
    with Board.started(with_run(loop), build=build) as board:
        assert 0 <= board.run([np.zeros(4, np.float32)]).instructions - 20_000_000 < 100


@pytest.mark.parametrize(
    ("statement", "message"), [("for (;;) {}", "did not answer for 1 seconds"), ("__builtin_trap();", "crashed")]
)
def test_a_hang_or_a_crash_is_reported(statement, message, with_run, build):
    with (
        Board.started(with_run(statement), build=build, timeout=1) as board,
        pytest.raises(FirmwareError, match=message),
    ):
        board.self_test()


def test_a_build_leaves_a_folder_with_other_files_alone(save):
    save("kws", "none")
    Path("Makefile").write_text("mine")
    with pytest.raises(FirmwareError, match="new or empty folder"), Board.started("kws", build="."):
        pass
    assert Path("Makefile").read_text() == "mine"
