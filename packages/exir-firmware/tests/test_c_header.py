import re
import subprocess
import sys

import numpy as np
import pytest

import exir_schema as ex
from exir_firmware import MethodSignature, Port, write_c_header
from exir_firmware.c_header import render_c_header

AWKWARD = 'é"\\??/ */ 1\n'
INPUTS = [Port(name=AWKWARD, shape=(1, 3, 5), dtype="int16", scale=np.float64(1e-5 / 3), zero_point=-3)]
OUTPUTS = [Port(name="score", shape=(), dtype="float32", scale=None, zero_point=None)]
MAIN = r"""
#include <stdio.h>
#include "net.h"
#include "net.h"
#ifdef NET_OUTPUT_0_SCALE
#error a float output has no scale
#endif
int main(void) {
    const int shape[NET_INPUT_0_RANK] = NET_INPUT_0_SHAPE;
    printf("%d %d %d %d ", NET_ARENA_COUNT, NET_ARENA_0_SIZE, NET_ARENA_1_SIZE, NET_ARENA_TOTAL_SIZE);
    printf("%d %d %d ", NET_SCRATCH_SIZE, NET_FAST_SCRATCH_SIZE, (int)((uintptr_t)net_pte % 16));
    printf("%d %d %d %d ", shape[2], NET_INPUT_0_SIZE, 1-NET_INPUT_0_ZERO_POINT, NET_OUTPUT_0_SIZE);
    printf("%.9g|%s|", (double)NET_INPUT_0_SCALE, NET_INPUT_0_NAME);
    return fwrite(net_pte, 1, sizeof net_pte, stdout) != NET_PTE_SIZE;
}
"""
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def header(program, name):
    return render_c_header(program, name, [MethodSignature("forward", [], [])], False, 0, 0)


@pytest.fixture
def program():
    weight = ex.Tensor.contiguous(ex.ScalarType.BYTE, [256])
    plan = ex.ExecutionPlan("forward", values=[ex.EValue(weight)], chains=[ex.Chain()])
    plan.non_const_buffer_sizes = [0, 48, 16]
    program = ex.Program(execution_plan=[plan])
    program.set_tensor_data(weight, bytes(range(256)))
    return program


@pytest.mark.parametrize("language", [("cc", "-xc", "-std=c11"), ("c++", "-xc++", "-std=c++11")])
def test_firmware_sees_the_program_and_its_constants(program, tmp_path, language):
    signatures = [MethodSignature("forward", INPUTS, OUTPUTS)]
    write_c_header(program, tmp_path / "net.h", signatures=signatures, scratch=700, fast_scratch=90)
    assert (tmp_path / "net.h").read_bytes().isascii()
    placed = '-DNET_PTE_ATTRIBUTES=__attribute__((section("model")))'
    subprocess.run([*language, *STRICT, placed, "-", "-o", "main"], input=MAIN.encode(), cwd=tmp_path, check=True)
    numbers, name, data = subprocess.run(tmp_path / "main", capture_output=True, check=True).stdout.split(b"|", 2)
    *integers, scale = numbers.split()
    assert list(map(int, integers)) == [2, 48, 16, 64, 700, 90, 0, 5, 30, 4, 4]
    assert np.float32(scale) == np.float32(INPUTS[0].scale)
    assert name.decode() == AWKWARD
    assert data == ex.serialize_program(program)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems name their sections differently")
def test_the_program_lies_in_the_npus_section_by_default(program):
    source = header(program, "net") + "const uint8_t *used = net_pte;"
    command = ["cc", "-xc", "-S", "-", "-o", "-"]
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert re.findall(r"\.section\s+([\w.]+)", assembly.partition("net_pte:")[0])[-1] == "network_model_sec"


def test_headers_of_any_name_compile_side_by_side(program):
    names = {
        "Modèle final.v2": "modele_final_v2",
        "2fast": "model_2fast",
        "int": "int",
        "": "model",
        "__x */ #error\n": "x_error",
        "模型": "u6a21u578b",
        "模": "u6a21",
    }
    source = "".join(header(program, name) for name in names)
    source += f"const uint8_t *all[] = {{{', '.join(f'{safe}_pte' for safe in names.values())}}};\n"
    subprocess.run(["cc", "-xc", "-std=c11", *STRICT, "-fsyntax-only", "-"], input=source.encode("ascii"), check=True)
