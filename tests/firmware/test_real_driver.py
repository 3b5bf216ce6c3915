"""Firmware for a board: with Arm's own driver in QEMU, with other drivers' headers, and in other build systems."""

import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch import nn

import exir_firmware
import tosac
from tosac.emulation import virtual_board
from tosac_tests.driver_headers import SHAPES, complaints, installed_compilers
from tosac_tests.host_firmware import uses_board
from tosac_tests.judging import net
from tosac_tests.outside import unpacked

pytestmark = pytest.mark.skipif(not uses_board(), reason="needs Arm's GCC, QEMU and CMake")
SOURCES = Path(exir_firmware.__file__).parent / "board" / "sources"
ALIF, IMX, SHAPE = "alif-e7-hp", "imx93", (1, 8, 8, 8)


@cache
def model_for(board, **options):
    """Two delegates, with a product on the CPU between them."""
    torch.manual_seed(0)
    layers = {"first": nn.Conv2d(8, 16, 3), "host": net(lambda m, x: x * x), "last": nn.Conv2d(16, 4, 3)}
    model, samples = net(lambda m, x: m.last(m.host(m.first(x))), **layers), torch.randn(8, *SHAPE)
    options |= {"board": board, "runtime": "none", "overrides": {"host": "float"}}
    return tosac.compile(model, (samples[0],), calibration=samples, **options)


@pytest.fixture
def saved(tmp_path):
    def save(board=ALIF, name="kws", **options):
        model_for(board, **options).save_firmware(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    return {"driver": unpacked("ethos-u-core-driver", folder), "build": folder / "build"}


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def assert_fails(folder, message, **options):
    with virtual_board(folder, **options) as board, pytest.raises(tosac.TosacError, match=message):
        board.self_test()


@pytest.mark.parametrize(("board", "mode"), [("alif-e8", "Sram_Only"), (IMX, "Dedicated_Sram"), (ALIF, "Shared_Sram")])
def test_arms_driver_gives_the_bits_of_run(board, mode, saved, tools):
    compiled, x = model_for(board, memory_mode=mode), torch.randn(SHAPE)
    with virtual_board(saved(board, memory_mode=mode), **tools) as running:
        running.self_test()
        call = running.run([x])
    assert len(compiled.partitions) == 3 and np.array_equal(call.outputs[0], compiled.run(x))
    estimate = compiled.report.board.times[0].cpu_seconds * running.firmware.placement.board.mhz * 1e6
    assert 0.5 < estimate / (call.instructions - sum(layer.instructions for layer in call.layers)) < 2


def test_the_ram_on_a_board_is_as_stated(saved):
    with virtual_board(saved()) as board:
        assert board.self_test() and board.sizes.ram == model_for(ALIF).report.memory.ram
        assert board.sizes.program == model_for(ALIF).report.memory.program_copy


def test_a_scratch_in_dtcm_fails_at_init_and_at_the_npu(saved, tools):
    in_dtcm = 'KWS_SCRATCH_SECTION=".bss.tensor_arena"'
    assert_fails(saved(), "scratch's section lies where the NPU cannot write it", defines=[in_dtcm], **tools)
    assert_fails(saved(), "cannot reach its scratch in DTCM", defines=[in_dtcm, "KWS_NO_PLACEMENT_CHECK"], **tools)


def test_a_wrong_regioncfg_fails_at_init_and_at_the_npu(saved, tools):
    edit((folder := saved()) / "CMakeLists.txt", "NPU_REGIONCFG_0=1", "NPU_REGIONCFG_0=3")
    assert_fails(folder, "REGIONCFG names a port that does not reach", **tools)
    message = "NPU_REGIONCFG_0 has the NPU look for its weights on port 1, but SRAM1 is on port 0"
    assert_fails(folder, message, defines=["KWS_NO_PLACEMENT_CHECK"], **tools)


@pytest.mark.parametrize(("hook", "word"), [("flush", "cleaned"), ("invalidate", "invalidated")])
def test_a_missing_cache_hook_gives_a_wrong_result(hook, word, saved, tools):
    edit((folder := saved(memory_mode="Shared_Sram")) / "example/cache.c", f"ethosu_{hook}_dcache", "unused")
    assert_fails(folder, f"an output is wrong. The data cache was not {word}.* ethosu_{hook}_dcache", **tools)


def test_the_example_runs_and_needs_its_interrupt(saved, tools):
    folder = saved()
    with virtual_board(folder, main=folder / "example/main.c", **tools) as board:
        assert board.main() == 0
    assert re.search(
        f"self-test returned 0.*estimate is {model_for(ALIF).report.speed.cycles}", board.printed, re.DOTALL
    )
    edit(folder / "example/main.c", "NVIC_EnableIRQ(NPU_IRQ);", "")
    with (
        virtual_board(folder, main=folder / "example/main.c", **tools) as board,
        pytest.raises(tosac.TosacError, match="interrupt is not enabled"),
    ):
        board.main()


APPLICATION = r"""
#include <stdio.h>
#include <string.h>
#include CMSIS_device_header
#include "ethosu_driver.h"
#include "kws.h"

static struct ethosu_driver npu;
static uint8_t memory[KWS_MEMORY_SIZE] __attribute__((section(".bss.tensor_arena"), aligned(32)));
static uint8_t fast[KWS_FAST_SCRATCH_SIZE] __attribute__((section(".bss.ethosu_scratch"), aligned(32)));
static uint8_t wanted[KWS_OUTPUT_0_SIZE];

int main(void) {
    ethosu_init(&npu, NPU_BASE, fast, sizeof fast - 1, 1, 1);
    NVIC_EnableIRQ(NPU_IRQ);
    printf("%d ", kws_init() == KWS_BAD_MEMORY && kws_set_memory(memory, sizeof memory - 1) == KWS_BAD_MEMORY);
    printf("%d ", kws_set_memory(memory, sizeof memory) == 0 && kws_init() == KWS_NO_FAST_SCRATCH);
    npu.fast_memory_size = sizeof fast;
    if (kws_self_test() != 0) return 1;
    memset(kws_input_0(), 0x3F, KWS_INPUT_0_SIZE);
    kws_run();
    memcpy(wanted, kws_output_0(), sizeof wanted);
    memset(memory, 0, sizeof memory);
    memset(kws_input_0(), 0x3F, KWS_INPUT_0_SIZE);
    struct kws_job job;
    int waits = 0, status = kws_start(&job);
    for (; (status = kws_poll(&job)) == KWS_BUSY; waits++) __WFE();
    printf("%d %d", waits, memcmp(wanted, kws_output_0(), sizeof wanted) == 0);
    return status;
}
"""


def test_a_run_returns_while_the_npu_works_in_the_callers_and_the_drivers_memory(saved, tools, tmp_path):
    (tmp_path / "app.c").write_text(APPLICATION)
    defines = ["KWS_CALLER_MEMORY", "KWS_DRIVER_FAST_MEMORY"]
    with virtual_board(saved(IMX), main=tmp_path / "app.c", defines=defines, **tools) as board:
        assert board.main() == 0 and board.printed == "1 1 2 1"


@pytest.mark.parametrize("compiler", installed_compilers())
@pytest.mark.parametrize("shape", SHAPES)
def test_plain_c_compiles_without_a_warning_for_every_driver(shape, compiler, saved, tmp_path):
    copying, cached = saved(ALIF, "copying"), saved(IMX, "cached")
    assert not complaints(
        [copying / "copying.c", cached / "cached.c", cached / "example/cache.c"], shape, compiler, tmp_path
    )


MAKEFILE = """
include kws/kws.mk
app.elf: $(KWS_SOURCES)
\tarm-none-eabi-gcc -mcpu=cortex-m55 -nostdlib -I{sources} $(KWS_CFLAGS) $^ $(KWS_LDFLAGS) -T app.ld \\
\t    -Wl,--unresolved-symbols=ignore-all -o $@
"""
SCRIPT = """SECTIONS {{
  .text 0x80008000 : {{ *(.text* .rodata* nn_model) }}
  .sram 0x08000000 (NOLOAD) : {{ *({}) }}
  .bss 0x20000000 (NOLOAD) : {{ *(.bss*) }}
}}"""


@pytest.mark.parametrize(("section", "links"), [(".bss.NoInit.activation_buf_sram", True), (".bss.other", False)])
def test_the_makefile_links_only_what_the_npu_reaches(section, links, saved, tmp_path):
    saved()
    (tmp_path / "Makefile").write_text(MAKEFILE.format(sources=SOURCES))
    (tmp_path / "app.ld").write_text(SCRIPT.format(section))
    done = subprocess.run(["make"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode == 0) == links, done.stderr
    assert links or re.search("KWS_SCRATCH_SECTION .* must lie in SRAM1 or SRAM0", done.stderr)


ZEPHYR = """
cmake_minimum_required(VERSION 3.21)
project(app C)
add_library(zephyr_interface INTERFACE)
target_compile_options(zephyr_interface INTERFACE -DCPU_FLAGS)
add_library(app STATIC {sources}/host_driver.c)
{modules}
add_library(ethosu_core_driver STATIC {sources}/host_driver.c)
"""


def configure_zephyr(folders, tmp_path):
    """Takes in modules as Zephyr does, with each Kconfig symbol at its default, and the driver's module last."""
    lines = []
    for folder in folders:
        build = yaml.safe_load((folder / "zephyr/module.yml").read_text())["build"]
        symbols = re.findall(r"config (\w+)\n.*\n\tdefault (.*)", (folder / build["kconfig"]).read_text())
        lines += [f"set(CONFIG_{name} {value})" for name, value in symbols]
        lines.append(f"add_subdirectory({folder / build['cmake']} {folder.name})")
    (tmp_path / "CMakeLists.txt").write_text(ZEPHYR.format(sources=SOURCES, modules="\n".join(lines)))
    command = ["cmake", "-B", "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr


def test_the_folder_is_a_zephyr_module_and_a_cmsis_layer(saved, tmp_path):
    folder = saved()
    assert not configure_zephyr([folder], tmp_path)
    commands = (tmp_path / "build/compile_commands.json").read_text()
    assert re.search(r"KWS_SCRATCH_SECTION=\S*\.noinit.* -DCPU_FLAGS.*kws\.c", commands)
    assert re.search(r"-DNPU_REGIONCFG_0=1.*ethosu_core_driver", commands)
    other = saved(ALIF, "other", memory_mode="Shared_Sram")
    assert re.search(r"other needs\s+NPU_QCONFIG=2", configure_zephyr([folder, other], tmp_path))
    layer = yaml.safe_load((folder / "kws.clayer.yml").read_text())["layer"]
    assert (folder / layer["groups"][0]["files"][0]["file"]).is_file() and {"NPU_QCONFIG": 1} in layer["define"]
