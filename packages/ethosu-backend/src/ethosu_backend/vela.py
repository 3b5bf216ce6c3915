"""Runs Vela on one TOSA file, and packs its output as ExecuTorch's delegate reads it."""

import marshal
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import ethosu_backend.vela_process as vela_process
from ethosu_backend.npus import CONFIGURATIONS
from ethosu_backend.packing import pack_blocks, pack_ports
from ethosu_backend.vela_config import VELA_FOLDER, VelaConfig
from ethosu_sim import Npu, Port
from tosa_opt import BackendError, BackendRejected, Budget, Estimate, LayerEstimate, TensorUse, check_exit, run_tool

_CONFIG_WORD = slice(8, 12)  # after the magic number and the first driver action
# Vela only logs these, and goes on to write a program.
_LOGGED_ERROR = re.compile(
    rb"^\s*(Error\b|Register command stream generator:|Unsupported weight data-type).*", re.MULTILINE
)


@dataclass(frozen=True)
class _Reply:
    """What vela_process.py sends back."""

    commands: bytes
    weights: bytes
    scratch: int
    fast_scratch: int
    inputs: list[tuple[tuple[int, ...], int, int, int]]
    outputs: list[tuple[tuple[int, ...], int, int, int]]
    cycles: int
    macs: int
    peaks: dict[str, int]
    read_only_peak: int
    layers: list[dict[str, str]]
    tensors: list[dict[str, str]]
    queue: list[dict[str, str]]


@dataclass(frozen=True)
class VelaOutput:
    """A compiled graph, before it is packed."""

    commands: bytes
    weights: bytes
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    estimate: Estimate
    layer_ends: Sequence[tuple[int, int]]
    """In the commands' order: a layer's place in the estimate, and the offset of its stripe's last command."""

    @property
    def payload(self) -> bytes:
        return pack_blocks(
            {
                "vela_bin_stream": b"",
                "cmd_data": self.commands,
                "weight_data": self.weights or b"\0",
                "scratch_size": self.estimate.scratch.to_bytes(4, "little"),
                "inputs": pack_ports(self.inputs),
                "outputs": pack_ports(self.outputs),
                "vela_end_stream": b"",
            }
        )


def run_vela(tosa: bytes, config: VelaConfig, budget: Budget) -> VelaOutput:
    """Nothing of it is checked. Raises `BackendRejected` if Vela refuses or crashes."""
    reply = _reply(tosa, config, budget)
    inputs, outputs = ([Port(*port) for port in ports] for ports in (reply.inputs, reply.outputs))
    places = {row["id"]: place for place, row in enumerate(reply.layers)}
    ends = [(places.get(row["scheduled_id"], -1), int(row["offset"])) for row in reply.queue]
    return VelaOutput(reply.commands, reply.weights, inputs, outputs, _estimate(reply, config), ends)


def vela_call(tosa: bytes, config: VelaConfig, budget: Budget) -> tuple[list[str], bytes]:
    """The command and its input. Later versions of marshal's format do not always give the same bytes."""
    accelerator = f"Ethos{CONFIGURATIONS[config.npu][0].name.upper()}"
    request = (str(VELA_FOLDER.parent), accelerator, tosa, config.system, config.options(budget))
    return [sys.executable, "-I", "-S", vela_process.__file__], marshal.dumps(request, 2)


def _reply(tosa: bytes, config: VelaConfig, budget: Budget) -> _Reply:
    process = run_tool(*vela_call(tosa, config, budget))
    if b"memory not configured" in process.stderr:  # No other graph would fare better, so this is no rejection.
        raise BackendError(
            f"Vela lacks a memory that {config.memory_mode} needs. In [System_Config.{config.system_config}], give the "
            "memory on each port its settings, such as Sram_clock_scale."
        )
    check_exit("Vela", process)
    if logged := _LOGGED_ERROR.search(process.stderr):
        raise BackendRejected(f"Vela logged an error: {logged[0].decode(errors='replace').strip()}")
    reply = _Reply(**marshal.loads(process.stdout))
    npu = Npu.from_config_word(int.from_bytes(reply.commands[_CONFIG_WORD], "little"))
    if str(npu) != config.npu:
        raise BackendError(f"Vela compiled for {npu}, not for {config.npu}. Check the Vela configuration's sections.")
    return reply


def _estimate(reply: _Reply, config: VelaConfig) -> Estimate:
    layers = (
        LayerEstimate(
            row["name"], row["operator"], int(row["op_cycles"]), int(row["mac_count"]), int(row["staging_usage"])
        )
        for row in reply.layers
    )
    tensors = (
        TensorUse(
            row["name"],
            row["memory"],
            int(row["start_address"], 16),
            int(row["size"], 16),
            int(row["start_time"]),
            int(row["end_time"]),
        )
        for row in reply.tensors
    )
    return Estimate(
        cycles=reply.cycles,
        macs=reply.macs,
        seconds=reply.cycles / config.clock_hz,
        sram=reply.peaks.get("sram", 0) - (reply.read_only_peak if config.weights_in_sram else 0),
        flash=len(reply.weights) + len(reply.commands),
        scratch=reply.scratch,
        fast_scratch=reply.fast_scratch,
        layers=tuple(layers),
        tensors=tuple(tensors),
    )
