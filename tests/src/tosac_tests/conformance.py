"""Generates Arm's TOSA conformance tests, and judges tosa-spec by them.

This drives the test builder as `tosa_verif_conformance_generator` does, with the same configuration, but in one
process and with a sample of each batch.
"""

import io
import json
import random
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import takewhile
from math import prod
from pathlib import Path
from unittest.mock import patch

import numpy as np
from conformance.tosa_verif_conformance_generator import in_version
from generator import tosa_test_select, tosa_verif_build_tests
from schemavalidation.schemavalidation import TestDescSchemaValidator
from semver import Version

import tosa_spec
from tosa_spec import Graph, Interpreter, Op, TosaError, TosaSpecification
from tosac_tests.reference_model import TOSA_TOOLS, load_tensor, run_tool, save_tensor

_VERSION = "1.0.1"
_CONFIG_FILE = TOSA_TOOLS / "conformance/cts-config_v1.0.json"
_CONFIG = json.loads(_CONFIG_FILE.read_text())
_TOKENS = {
    "tosa-pro-int": "INT",
    "tosa-pro-fp": "FP",
    "tosa-ext-controlflow": "cf",
    "tosa-ext-variable": "var",
    **{
        f"tosa-ext-{name}": name
        for name in ("int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "doubleround", "inexactround", "dynamic")
    },
}

OPERATORS = [
    name for name, entry in _CONFIG.items() if name != "$comment" and in_version(Version.parse(_VERSION), entry)
]


@dataclass(frozen=True)
class Batch:
    """One call of Arm's test builder."""

    operator: str
    group: str
    negative: bool
    arguments: tuple[str, ...]


def batches(operator: str) -> Iterator[Batch]:
    entry = _CONFIG[operator]
    common = ["--filter", entry.get("gen_filter", f"^{operator}$")]
    common += ["--random-const-inputs"] * ("random_const_inputs" in entry.get("support_for", []))
    for name, group in entry["generation"].items():
        if not in_version(Version.parse(_VERSION), group) or not set(group.get("supports_all", [])) <= set(_TOKENS):
            continue
        chosen = (*common, "--test-selection-criteria", group.get("selector", "default"))
        dtypes: list[str] = []
        for arguments in group["generator_args"]:
            yield Batch(operator, name, False, (*chosen, *arguments))
            for start in (index + 1 for index, word in enumerate(arguments) if word == "--target-dtype"):
                dtypes += takewhile(lambda word: not word.startswith("--"), arguments[start:])
        if not group.get("no_negative_tests"):
            sizes = ("--tensor-dim-range", group.get("negative_dim_range", "1,16"))
            types = ("--target-dtype", *dict.fromkeys(dtypes)) if dtypes else ()
            yield Batch(operator, name, True, (*chosen, *sizes, *types))


def _size(test: tosa_test_select.Test) -> int:
    """Elements of the largest operand, or tens of products to sum, whichever is more."""
    products = prod(int(np.max(test.argsDict.get(key, 0))) for key in ("dot_products", "ks"))
    return max(products // 10, *map(prod, test.shapeList), 0)


def generate(batch: Batch, folder: Path, most: int, max_size: int) -> tuple[int, list[Path]]:
    """The number of tests in the batch, and the folders of a seeded sample of those up to `max_size`."""
    select, counts = tosa_test_select.TestList.select, []

    def sample(*args: object, **kwargs: object) -> list[tosa_test_select.Test]:
        tests = list(select(*args, **kwargs))
        counts.append(len(tests))
        small = [test for test in tests if _size(test) <= max_size]
        return random.Random(0).sample(small, min(most, len(small)))

    arguments = [
        *("--generate-lib-path", str(TOSA_TOOLS / "tosa_reference_model/libtosa_reference_generate_lib.so")),
        *("--test-selection-config", str(_CONFIG_FILE), "--tosa-version", _VERSION, "--seed", "42", "-o", str(folder)),
        *("--extension", *(name for name in _TOKENS if "-ext-" in name)),
        *("--test-type", "negative" if batch.negative else "positive", *batch.arguments),
    ]
    with (
        patch.object(tosa_test_select.TestList, "select", sample),
        # The builder spends four fifths of its time linting its own JSON.
        patch.object(TestDescSchemaValidator, "validate_config", lambda *_, **__: None),
        redirect_stdout(io.StringIO()),
    ):
        assert tosa_verif_build_tests.main(arguments) == 0
    return sum(counts), sorted(path.parent for path in folder.glob("*/*/desc.json"))


def judge(folder: Path) -> None:
    """Raises `AssertionError` or `TosaError` unless tosa-spec treats the generated test as Arm expects."""
    test = _Test(folder)
    if not test.description["expected_failure"]:
        test.accept()
        return
    try:
        graph = tosa_spec.read_graph(test.file)
    except TosaError:
        return
    assert tosa_spec.verify(graph, _specification(set(_TOKENS.values()))), "an illegal graph was accepted"


def _specification(tokens: set[str]) -> TosaSpecification:
    return TosaSpecification.create_from_string("+".join(["TOSA-1.0", "8k", *tokens]))


class _Test:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.description = json.loads((folder / "desc.json").read_text())
        self.file = folder / self.description["tosa_file"]

    def inputs(self, graph: Graph) -> list[np.ndarray]:
        files = dict(zip(self.description["ifm_name"], self.description["ifm_file"], strict=True))
        return [load_tensor(self.folder / files[value.name], value) for value in graph.inputs]

    def accept(self) -> None:
        graph = tosa_spec.read_graph(self.file)
        self._check_requirements(graph)
        inputs = self.inputs(graph)
        copy = tosa_spec.read_graph(tosa_spec.write_graph(tosa_spec.parse_graph(tosa_spec.format_graph(graph))))
        results = Interpreter(copy).run(inputs)
        if not any(value.dtype.is_float for value in graph.users()):
            assert all(map(np.array_equal, results, Interpreter(graph, checked=True).run(inputs)))
        compliance = self.description.get("meta", {}).get("compliance")
        run_tool("tosa_reference_model", self.folder, *["--precise_mode=1"] * bool(compliance))
        files = dict(zip(self.description["ofm_name"], self.description["ofm_file"], strict=True))
        for value, result in zip(graph.outputs, results, strict=True):
            if compliance and (value.dtype.is_float or compliance["tensors"][value.name]["mode"] != "EXACT"):
                self._verify(value, files[value.name], result)
            else:
                assert np.array_equal(result, load_tensor(self.folder / files[value.name], value)), "the result differs"

    def _check_requirements(self, graph: Graph) -> None:
        """The verifier asks for exactly the profiles and extensions that the test names."""
        requirements = self.description["test_requirements"]
        profiles = {_TOKENS[name] for name in requirements["profiles_supported"]}
        extensions = {_TOKENS[name] for name in requirements.get("extensions_required", [])}
        ops = {operator.op for operator in graph.operators}
        # Control-flow tests take their profile from the data that passes through, whatever their bodies compute.
        for profile in ("INT", "FP") if ops.isdisjoint((Op.COND_IF, Op.WHILE_LOOP)) else ():
            if extensions <= set(tosa_spec.Tosa_1_00.valid_extensions[profile]):
                violations = tosa_spec.verify(graph, _specification({profile, *extensions}))
                assert bool(violations) != (profile in profiles), (
                    f"{profile}: {list(map(str, violations)) or 'accepted'}"
                )
        assert not tosa_spec.verify(graph, _specification({"INT", "FP", *extensions}))
        # Some RESIZE tests ask for `dynamic`, though all their shapes are constants.
        for extension in extensions - ({"dynamic"} if Op.RESIZE in ops else set()):
            others = {"INT", "FP", *extensions} - {extension}
            assert tosa_spec.verify(graph, _specification(others)), f"accepted without {extension}"

    def _verify(self, value: tosa_spec.Value, reference: str, result: np.ndarray) -> None:
        save_tensor(self.folder / "ours.npy", value, result)
        bounded = self.description["test_requirements"]["bounds_file_required"]
        run_tool(
            "tosa_verify",
            self.folder,
            *("--ofm_name", value.name, "--imp_result_file", "ours.npy", "--ref_result_file", reference),
            *("--bnd_result_file", f"bounds_{reference}") * bounded,
        )
