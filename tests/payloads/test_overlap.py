"""Vela runs beside other work, which changes no result and leaves no process behind."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import tosac
from tosa_spec import Interpreter
from tosac_tests.judging import U55, net


@pytest.fixture
def processes(monkeypatch):
    started, start = [], subprocess.Popen.__init__
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *a, **k: start(*a, **k) or started.append(a[0]))
    return started


def compile_on(cores, monkeypatch):
    """Two methods, of which one has two delegates."""
    monkeypatch.setattr("tosa_opt.backends.queue.usable_cores", lambda: cores)
    torch.manual_seed(0)
    parted = net(lambda m, x: m.b(m.a(x).topk(8).values), a=nn.Linear(16, 16), b=nn.Linear(8, 4))
    samples = torch.randn(8, 2, 16)
    methods = {"parted": (parted, (samples[0],)), "whole": (nn.Linear(16, 4).eval(), (samples[0],))}
    return tosac.compile(methods, None, U55, [(name, (x,)) for x in samples for name in methods], "int8")


def test_the_cores_change_no_byte_and_add_no_work(monkeypatch, processes, tmp_path):
    runs, run, found = [], Interpreter.run, []
    monkeypatch.setattr(Interpreter, "run", lambda *given, **named: runs.append(1) or run(*given, **named))
    for cores in 1, 2, 8:
        (compiled := compile_on(cores, monkeypatch)).save(tmp_path / "m.pte")
        report = compiled.report.to_dict() | {"timings": None}
        found.append(((tmp_path / "m.pte").read_bytes(), report, len(processes), len(runs)))
        processes.clear()
        runs.clear()
    assert found[0] == found[1] == found[2] and found[0][2] == 3


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_no_process_outlives_an_interrupt_or_an_error(error, monkeypatch, processes):
    def interrupt(*_):
        assert [each.poll() for each in processes] == [None, None]
        raise error

    endless = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    monkeypatch.setattr("ethosu_backend.backend.vela_call", lambda tosa, *_: (endless, tosa))
    monkeypatch.setattr(Interpreter, "run", interrupt)
    with pytest.raises(error):
        compile_on(2, monkeypatch)
    assert len(processes) == 2 and all(each.returncode is not None for each in processes)
