"""Programs written against a release still work, and the files that it wrote still open and run."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from exir_firmware import read_manifest
from tosa_spec import Interpreter, parse_graph, read_graph
from tosac import TosacError
from tosac.cli import main
from tosac.inspection import inspect_file
from tosac_tests.judging import sqnr_db
from tosac_tests.promises import SEED_NAMES, promised
from tosac_tests.public_api import broken_promises, current_api, without
from tosac_tests.release import PROGRAMS, RUNTIMES, VM_KERNELS, compile_for_firmware, compile_stored
from tosac_tests.workspace import RELEASED_FIRMWARE, RELEASES
from vm_builder import Executable, VirtualMachine

assert RELEASES and RELEASED_FIRMWARE
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
WITHDRAWN = re.findall(r"^[^#\n].*", (RELEASES[0].parent / "withdrawn.txt").read_text(), re.MULTILINE)


def broken_in(release, withdrawn):
    return broken_promises(without(json.loads((release / "api.json").read_text()), withdrawn), current_api())


@each_release
def test_every_promised_name_parameter_and_flag_is_still_there(release):
    assert broken_in(release, WITHDRAWN) == []


def test_the_seeds_names_are_there():
    assert [name for name in SEED_NAMES if name not in current_api()] == []


@pytest.mark.parametrize("entry", WITHDRAWN)
def test_a_withdrawal_is_a_break_that_the_changelog_names(entry):
    assert any(broken_in(release, [each for each in WITHDRAWN if each != entry]) for release in RELEASES)
    word = re.findall(r"\w+", entry.partition(" -> ")[0])[-1]
    assert re.search(rf"`[^`\n]*\b{word}\b[^`\n]*`", (Path(__file__).parents[2] / "CHANGELOG.md").read_text())


def test_a_withdrawal_covers_no_more_than_it_names():
    released = {"f": ["x=1", "y=2", "z=3"], "g": None, "g.h": [], "gh": None}
    assert without(released, ["f(x)", "f(z -> w=())", "g"]) == {"f": ["x", "y=2", "w=()"], "gh": None}
    assert without(released, ["f(-y)"]) == released | {"f": ["x=1", "z=3"]}


def test_a_release_promises_what_its_pages_show(tmp_path):
    pages = {
        "README.md": "Call `a.shown` with `Kind.used`, or `a.sub.inner`. The word hidden is no code.",
        "packages/a/README.md": "```python\nfrom a import Mode, of_a\n```",
        "packages/arm-passes/README.md": "`elsewhere`",
    }
    for name, text in pages.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    kept = {"a.shown", "a.Kind", "a.Kind.used", "a.sub.inner", "a.of_a", "a.Mode", "a.Mode.FAST", "$ tosac run"}
    others = {"a.hidden", "a.Kind.unused", "a.elsewhere", "a.Other", "a.Other.used", "a.deep.shown", "a.sub.of_a"}
    assert promised(kept | others | {"tosa_spec.Tosa_1_1"}, tmp_path) == kept | {"tosa_spec.Tosa_1_1"}


@pytest.mark.parametrize(
    ("parameters", "is_broken"),
    [
        (["x", "y=1", "w=0", "*", "v=3", "z=2"], False),
        (["x=0", "y=1", "z=2"], False),
        (["y=1", "x", "*", "z=2"], True),
        (["x", "*", "y=1", "z=2"], True),
        (["x", "y", "*", "z=2"], True),
        (["x", "y=2", "*", "z=2"], True),
        (["x", "y=1"], True),
        (["x", "y=1", "*", "z=2", "needed"], True),
        (None, True),
    ],
)
def test_the_check_tells_an_addition_from_a_break(parameters, is_broken):
    released = {"f": ["x", "y=1", "*", "z=2"]}
    assert bool(broken_promises(released, {"f": parameters, "g": None})) is is_broken
    assert broken_promises(released, {"g": parameters}) == ["f is gone"]


def keys_in(content, path=""):
    """Each key's path, with the type of each plain value."""
    if isinstance(content, list):
        return {key for item in content for key in keys_in(item, f"{path}[]")}
    if isinstance(content, dict) and path != ".timings":  # those keys name the stages
        return {key for name, item in content.items() for key in keys_in(item, f"{path}.{name}")}
    return {(path, type(content).__name__)}


@each_release
def test_the_report_keeps_its_keys(release):
    stored, report = json.loads((release / "report.json").read_text()), compile_stored("u55").report.to_dict()
    assert report["format_version"] == stored["format_version"]
    assert keys_in(stored) - keys_in(report) == set()


@pytest.mark.parametrize(
    "stored",
    sorted(file for release in RELEASES for file in release.glob("*.pte")),
    ids=lambda file: f"{file.parent.name}-{file.stem}",
)
def test_a_stored_program_gives_the_same_results(stored, tmp_path):
    release, name = stored.parent, stored.stem
    flags = ["--data", release / "external.ptd"] if name == "external" else []
    flags += ["--tosa", release / name] if (release / name).is_dir() else []
    command = ["run", release / f"{name}.pte", "--inputs", release / "inputs.npy", "-o", tmp_path / "got.npz", *flags]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(list(map(str, command)))
    got, stored = np.load(tmp_path / "got.npz")["output0"], np.load(release / "results.npz")
    np.testing.assert_allclose(got, stored[name if name in PROGRAMS else "portable"], rtol=0, atol=1e-6)
    assert sqnr_db(torch.from_numpy(stored["eager"]), torch.from_numpy(got)) > 25


@each_release
def test_stored_files_pass_the_verifiers(release):
    files = [path for path in release.rglob("*") if path.suffix in (".pte", ".ptd", ".tosa")]
    assert {path.suffix for path in files} == {".pte", ".ptd", ".tosa"}
    assert [finding for path in files for finding in inspect_file(path).findings] == []


@each_release
def test_the_stored_text_is_the_stored_graph(release):
    parsed = parse_graph((release / "delegate_0.txt").read_text())
    read = read_graph((release / "u55/delegate_0.tosa").read_bytes())
    arrays = [np.random.default_rng(0).integers(-128, 128, port.shape, port.dtype.numpy) for port in read.inputs]
    np.testing.assert_equal(Interpreter(parsed).run(arrays), Interpreter(read).run(arrays))


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    "stored", RELEASED_FIRMWARE, ids=lambda folder: f"{folder.parents[2].name}-{folder.parent.name}"
)
def test_stored_firmware_is_written_over_without_losing_a_users_file(stored, runtime, tmp_path):
    folder, compiled = shutil.copytree(stored, tmp_path / "kws"), compile_for_firmware()[0]
    old = read_manifest(folder)
    assert {*old.files, "firmware.json"} == {
        file.relative_to(stored).as_posix() for file in stored.rglob("*") if file.is_file()
    }
    for name in "main.c", "README.md":
        (folder / name).write_text("mine")
    with pytest.raises(TosacError, match=r"would overwrite .*README\.md"):
        compiled.save_firmware(folder, runtime)
    assert (folder / old.source).read_bytes() == (stored / old.source).read_bytes()
    (folder / "README.md").rename(folder / "NOTES.md")
    new = compiled.save_firmware(folder, runtime)
    found = {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}
    assert found == {*new.files, "firmware.json", "main.c", "NOTES.md"}
    assert (folder / "main.c").read_text() == (folder / "NOTES.md").read_text() == "mine"


@each_release
def test_a_stored_executable_runs(release):
    machine = VirtualMachine(Executable.load(release / "executable.bin"), registry=VM_KERNELS)
    assert machine["scaled_factorial"](5).tolist() == [120, 240, 360]
