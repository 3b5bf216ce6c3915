"""Samples on disk, so that every stage can go through the data without holding it or asking for it again."""

from collections.abc import Sequence
from typing import IO

import torch
from torch import Tensor


class SampleStore:
    """Takes an empty file, which several stores may share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._entries: list[tuple[int, list[tuple[torch.Size, torch.dtype]]]] = []

    def append(self, sample: Sequence[Tensor]) -> None:
        self._entries.append((self._file.seek(0, 2), [(x.shape, x.dtype) for x in sample]))
        self._file.writelines(x.detach().reshape(-1).contiguous().view(torch.uint8).numpy().data for x in sample)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, place: int) -> list[Tensor]:
        offset, types = self._entries[place]
        sample = [torch.empty(shape, dtype=dtype) for shape, dtype in types]
        self._file.seek(offset)
        for x in sample:
            flat = x.view(-1).view(torch.uint8).numpy()
            flat.data[:] = self._file.read(len(flat))
        return sample
