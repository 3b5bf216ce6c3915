"""Which files of a folder tosac may replace: those that its manifest lists, and that nobody has changed since."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from exir_firmware.errors import FirmwareError
from exir_firmware.manifest import MANIFEST, Manifest, read_manifest
from exir_schema import all_or_nothing, write_file

_STAMP, _STAMPED_WITHIN = b"Written by tosac", 512
_IF_DAMAGED = "Without it, tosac cannot tell its files there from yours. Give the firmware a new or empty folder"


def replace_firmware(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> Manifest:
    """Writes the files, and the manifest with their digests. Removes what is left of an earlier firmware."""
    manifest = replace(manifest, files={name: _digest(data) for name, data in files.items()})
    try:
        listed = read_manifest(folder, _IF_DAMAGED).files if os.path.lexists(folder / MANIFEST) else {}
        ours = {name for name, digest in listed.items() if _is_as_written(folder / name, digest)}
        for name in (name for name in files if name not in ours and os.path.lexists(folder / name)):
            if not _is_as_written(folder / name, manifest.files[name]):
                why = "has been changed since tosac wrote it" if name in listed else "tosac did not write"
                raise FirmwareError(
                    f"Firmware would overwrite {folder / name}, which {why}. "
                    "Move that file away, or give the firmware a folder of its own."
                )
    except OSError as error:
        raise FirmwareError(
            f"Cannot read {error.filename}: {error.strerror}. Give the firmware another folder."
        ) from error
    with all_or_nothing() as changes:
        for name in ours - files.keys():
            changes.remove(folder / name)
        for name, data in {**files, MANIFEST: manifest.to_json().encode()}.items():
            write_file(folder / name, data)
    return manifest


def check_is_no_firmware_file(file: Path) -> None:
    whole = Path(os.path.realpath(file))
    for folder in whole.parents:
        try:
            listed = read_manifest(folder).files
        except FirmwareError:  # then it is not a firmware's folder
            continue
        if whole.relative_to(folder).as_posix() in listed:
            raise FirmwareError(
                f"Writing {file} would overwrite a file of the firmware in that folder. Choose another name."
            )


def _is_as_written(file: Path, digest: str | None) -> bool:
    """Whether nobody has changed the file. A manifest of version 1 has no digests, so its first lines decide."""
    if not file.is_file():
        return False
    data = file.read_bytes()
    return _digest(data) == digest if digest else _STAMP in data[:_STAMPED_WITHIN]


def _digest(data: bytes) -> str:
    """The SHA-256, whatever a checkout on Windows has made of the line ends."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
