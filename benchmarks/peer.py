"""The peer: ExecuTorch's Arm backend with its defaults, driven as its documentation describes."""

import csv
import logging
import warnings
from pathlib import Path
from unittest import mock

import torch
from ethosu.vela import vela
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner, backend
from executorch.backends.arm.quantizer import EthosUQuantizer, arm_quantizer
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

warnings.filterwarnings("ignore")
logging.disable(logging.WARNING)

CONFIGURATIONS = {
    "int8": arm_quantizer.get_symmetric_quantization_config,
    "a16w8": arm_quantizer.get_symmetric_a16w8_quantization_config,
}


def quantize(exported, target, precision, calibration):
    """The peer's quantized PyTorch graph. It stands in for its program, as it does for the peer's users."""
    quantizer = EthosUQuantizer(EthosUCompileSpec(target)).set_global(CONFIGURATIONS[precision]())
    prepared = prepare_pt2e(exported.module(check_guards=False), quantizer)
    with torch.no_grad():
        for sample in calibration:
            prepared(*sample)
    return convert_pt2e(prepared)


def compile_with_peer(exported, target, precision, calibration, path):
    """Returns the quantized graph, the cycles, MACs and SRAM bytes of each delegate, and each payload's TOSA file."""
    estimates, graphs = [], {}

    def payload_and_its_graph(tosa, *flags, compile_payload=backend.vela_compile, **options):
        result = compile_payload(tosa, *flags, **options)
        graphs[bytes(result.processed_bytes)] = bytes(tosa)
        return result

    def vela_and_its_summary(arguments, run=vela.main):
        status = run(arguments)
        folder = next(argument for argument in arguments if argument.startswith("--output-dir=")).partition("=")[2]
        for summary in Path(folder).glob("*summary*.csv"):
            (row,) = csv.DictReader(summary.read_text().splitlines())
            estimates.append((float(row["cycles_total"]), float(row["nn_macs"]), float(row["sram_memory_used"]) * 1024))
        return status

    quantized = quantize(exported, target, precision, calibration)
    with (
        mock.patch.object(vela, "main", vela_and_its_summary),
        mock.patch.object(backend, "vela_compile", payload_and_its_graph),
    ):
        edge = to_edge_transform_and_lower(
            torch.export.export(quantized, calibration[0]),
            partitioner=[EthosUPartitioner(EthosUCompileSpec(target))],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
    path.write_bytes(edge.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False)).buffer)
    return quantized, estimates, graphs
