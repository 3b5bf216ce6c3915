"""Plain C firmware, built for this computer and called through ctypes."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch

from tosac.emulation import FirmwareError, Job, SimulatedNpu
from tosac.emulation.building import missing_tools
from tosac.firmware.manifest import read_manifest

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]

# It refuses a job unless the scratch fills whole cache lines and has been cleaned.
_DRIVER = """
#include "ethosu_driver.h"
int (*run_job)(const void *, int, const uint64_t *, const size_t *, int);
static struct ethosu_driver driver;
static uint64_t cleaned;
struct ethosu_driver *ethosu_reserve_driver(void) { return &driver; }
void ethosu_release_driver(struct ethosu_driver *d) { (void)d; }
void ethosu_flush_dcache(const uint64_t *bases, const size_t *sizes, int n) { cleaned = n ? *bases + *sizes : 0; }
int ethosu_invoke_v3(struct ethosu_driver *d, const void *commands, const int size, uint64_t *const bases,
                     const size_t *sizes, const int count, void *user) {
    const int is_ready = cleaned == bases[1] + sizes[1] && bases[1] % 32 == 0;
    (void)d, (void)user, cleaned = 0;
    return is_ready ? run_job(commands, size, bases, sizes, count) : -1;
}
"""
_WORDS = ctypes.POINTER(ctypes.c_uint64)
_RunJob = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, _WORDS, _WORDS, ctypes.c_int)


def uses_board() -> bool:
    """Whether the tests that need the virtual board run. CI requires them."""
    return "TOSAC_REQUIRE_BOARD" in os.environ or not missing_tools()


class HostFirmware:
    """The simulator runs its jobs, on the real bytes of its scratch."""

    def __init__(self, folder: Path) -> None:
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler")
        self.manifest, library = read_manifest(folder), folder / "host.so"
        self._methods = {method.name: method for method in self.manifest.methods}
        (folder / "driver.c").write_text(_DRIVER)
        sources, include = [folder / self.manifest.source, folder / "driver.c"], files("tosac.emulation") / "sources"
        subprocess.run(["cc", *STRICT, "-O2", "-shared", "-fPIC", f"-I{include}", *sources, "-o", library], check=True)
        self._library, self._npu, self._callback = ctypes.CDLL(str(library)), SimulatedNpu(), _RunJob(self._run_job)
        ctypes.c_void_p.in_dll(self._library, "run_job").value = ctypes.cast(self._callback, ctypes.c_void_p).value
        self.call("init")

    def call(self, function: str, prefix: str = "") -> None:
        if status := self._library[f"{prefix or self.manifest.name}_{function}"]():
            raise FirmwareError(function, status)

    def run(self, inputs: Sequence[torch.Tensor], name: str = "forward") -> list[torch.Tensor]:
        self.write(inputs, name)
        self.call("run", self._methods[name].prefix)
        return self.read(name)

    def write(self, inputs: Sequence[torch.Tensor], name: str = "forward") -> None:
        for port, x in zip(self._methods[name].inputs, inputs, strict=True):
            ctypes.memmove(self._address(port.function), x.contiguous().numpy().tobytes(), port.size)

    def read(self, name: str = "forward") -> list[torch.Tensor]:
        results = ((p, ctypes.string_at(self._address(p.function), p.size)) for p in self._methods[name].outputs)
        return [torch.from_numpy(np.frombuffer(data, p.dtype).reshape(p.shape).copy()) for p, data in results]

    def _address(self, name: str) -> int:
        function = self._library[name]
        function.restype = ctypes.c_void_p
        return int(function())

    def _run_job(self, commands: int, size: int, bases: Sequence[int], sizes: Sequence[int], count: int) -> int:
        weights, scratch = (ctypes.string_at(bases[region], sizes[region]) for region in range(2))
        job = Job(ctypes.string_at(commands, size), weights, scratch, sizes[2] if count > 2 else 0)
        ctypes.memmove(bases[1], self._npu(job), len(scratch))
        return 0
