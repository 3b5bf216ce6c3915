"""Loads a .pt2 file as data. torch's own loader unpickles without limits, and starts AOTInductor's libraries."""

import importlib
import io
import json
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import schema
from torch._export.serde.serialize import ExportedProgramDeserializer, _dict_to_dataclass
from torch.export import ExportedProgram
from torch.export.pt2_archive import PT2ArchiveReader, constants
from torch.export.pt2_archive._package import _load_constants, _load_payload_config, _load_state_dict

from arm_passes.eager import describe_error
from tosac.errors import TosacError
from tosac.inputs.graph_code import code_in_graph

HOW_TO_SAVE = (
    "Give a .pt2 written by torch.export.save(torch.export.export(model.eval(), inputs), 'model.pt2'), "
    "or a .py file whose build() returns the model and its example inputs."
)
OWN_CODE = Path(__file__).parents[1]
"""An error is never said to arise here, as it may in the user's code."""
_MODEL = "model"
_GRAPH = constants.MODELS_FILENAME_FORMAT.format(_MODEL)


class _NeedsTrust(Exception):
    """Loading the file would run code. The message says which part of it."""


def load_archive(path: Path, trust_pickle: bool) -> ExportedProgram:
    graph = _read_graph(path)
    importlib.import_module("torch.ao.quantization.fx._decomposed")  # registers the operators of a quantized model
    try:
        with path.open("rb") as file:
            return _load(PT2ArchiveReader(file), graph, trust_pickle)
    except _NeedsTrust as reason:
        raise TosacError(
            f"Loading {path} could run code from it: {reason}. If you trust whoever made the file, give "
            "trust_pickle=True (--trust-pickle). Otherwise have the model exported with plain tensors as its inputs "
            "and weights."
        ) from None
    except TosacError:
        raise
    except Exception as error:
        writer = graph.get("torch_version", "of an unknown version")
        raise TosacError(
            f"{path} was saved by torch {writer}, and torch {torch.__version__} cannot load it: "
            f"{describe_error(error, OWN_CODE)} Export and save the model again with torch {torch.__version__}."
        ) from error


def _read_graph(path: Path) -> dict[str, object]:
    """Reads the archive's graph. torch.export.load would give every bad file one message, and log a traceback."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(entry.header_offset for entry in archive.infolist()[:1]):
                raise zipfile.BadZipFile("the file was cut, and this is an archive from inside it")
            names = archive.namelist()
            entry = next((name for name in names if name.endswith(_GRAPH)), None)
            graph = json.loads(archive.read(entry), object_hook=_without_function_paths) if entry else None
            if damaged := _first_damaged(archive):
                raise TosacError(f"{path} is damaged: {damaged} fails its checksum. Copy or export the model again.")
    except (zipfile.BadZipFile, zlib.error, ValueError, NotImplementedError, RuntimeError, EOFError) as error:
        raise TosacError(f"{path} is cut short, damaged or not a .pt2 file. {HOW_TO_SAVE}") from error
    except OSError as error:
        raise TosacError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    if graph is None and any(name.endswith("/data.pkl") for name in names):
        raise TosacError(f"{path} is a state_dict or another checkpoint, not an exported program. {HOW_TO_SAVE}")
    if not isinstance(graph, dict):
        raise TosacError(f"{path} holds no exported program, or one from torch 2.7 or older. {HOW_TO_SAVE}")
    return graph


def _without_function_paths(fields: dict[str, object]) -> dict[str, object]:
    """Drops the notes that name functions, which nothing here reads. torch would follow them, and that can import."""
    if isinstance(fields.get("source_fn_stack"), str):
        del fields["source_fn_stack"]
    return fields


def _first_damaged(archive: zipfile.ZipFile) -> str | None:
    """The first entry with a wrong checksum. torch checks none, and writes zeros for them if told to save time."""
    return archive.testzip() if any(entry.CRC for entry in archive.infolist()) else None


def _load(reader: PT2ArchiveReader, graph: dict[str, object], is_trusted: bool) -> ExportedProgram:
    """Deserializes the very graph that was checked, with objects in place of the bytes that torch would unpickle."""
    if (version := reader.read_string(constants.ARCHIVE_VERSION_PATH)) != constants.ARCHIVE_VERSION_VALUE:
        raise ValueError(f"the archive has version {version}")
    program: schema.ExportedProgram = _dict_to_dataclass(schema.ExportedProgram, graph)
    if not is_trusted and (reason := next(_code_in_payloads(reader), None) or next(code_in_graph(program), None)):
        raise _NeedsTrust(reason)
    parts = {
        "weights": _load_state_dict(reader, _MODEL),
        "constants": _load_constants(reader, _MODEL),
        "example inputs": reader.read_bytes(constants.SAMPLE_INPUTS_FILENAME_FORMAT.format(_MODEL)),
    }
    loaded = (_unpickled(what, part, is_trusted) for what, part in parts.items())
    return ExportedProgramDeserializer().deserialize(program, *loaded)


def _code_in_payloads(reader: PT2ArchiveReader) -> Iterator[str]:
    names = reader.get_file_names()
    if any(name.startswith(constants.AOTINDUCTOR_DIR) for name in names):
        yield "it holds a library that AOTInductor compiled"
    for pattern in constants.WEIGHTS_CONFIG_FILENAME_FORMAT, constants.CONSTANTS_CONFIG_FILENAME_FORMAT:
        if pattern.format(_MODEL) not in names:
            continue
        prefix = (
            "" if pattern == constants.WEIGHTS_CONFIG_FILENAME_FORMAT else constants.TENSOR_CONSTANT_FILENAME_PREFIX
        )
        for name, payload in _load_payload_config(reader, pattern.format(_MODEL)).config.items():
            if payload.use_pickle or not payload.path_name.startswith(prefix):
                yield f"{name!r} is a pickled object"


def _unpickled(what: str, part: object, is_trusted: bool) -> Any:
    if not isinstance(part, bytes) or not part:
        return part
    try:
        loaded = torch.load(io.BytesIO(part), map_location="cpu", weights_only=not is_trusted)
    except pickle.UnpicklingError:
        if is_trusted:
            raise
        raise _NeedsTrust(f"its {what} hold pickled objects other than tensors") from None
    if not isinstance(loaded, tuple | dict):  # torch would unpickle bytes once more
        raise ValueError(f"its {what} are a {type(loaded).__name__}")
    return loaded
