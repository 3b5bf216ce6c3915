"""Reads .npz, .npy and .pt files, and folders of them. None of them can run code."""

import os
import re
import zipfile
from pathlib import Path

import numpy as np
import torch

from tosac.errors import TosacError

_TORCH_SUFFIXES = (".pt", ".pth")
_SUFFIXES = (".npz", ".npy", *_TORCH_SUFFIXES)
_REMEDY = "Save the samples with numpy.savez, numpy.save or torch.save, as plain arrays or tensors."


def list_files(given: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or a folder's data files in the order of their numbers: 2.npy before 10.npy."""
    path = Path(os.path.expanduser(given))
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise TosacError(f"There is no data file or folder {path}. Check the path.")
    files = [f for f in path.glob("[!.]*") if f.suffix.lower() in _SUFFIXES and f.is_file()]
    if not files:
        raise TosacError(f"The folder {path} holds no .npz, .npy or .pt file. {_REMEDY}")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def read_file(path: Path) -> object:
    """An array, a dictionary of arrays, or what torch.save was given. Only an .npz is read whole."""
    if path.suffix.lower() not in _SUFFIXES:
        raise TosacError(f"{path} is not an .npz, .npy or .pt file. {_REMEDY}")
    try:
        if path.suffix.lower() in _TORCH_SUFFIXES:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return content
        with content:
            return dict(content)
    except PermissionError as error:
        raise TosacError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except Exception as error:  # the parsers raise a dozen unrelated kinds for damaged bytes
        raise TosacError(f"{path} is cut short or damaged, or holds other objects than arrays. {_REMEDY}") from error
