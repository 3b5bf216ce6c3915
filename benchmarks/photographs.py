"""Crops of the photographs that scikit-learn and scikit-image ship, which keep their own credits and licences.

Calibration and judging never share a photograph.
"""

import importlib.resources

import numpy as np
import torch
from PIL import Image

_FROM_SKLEARN = ("china.jpg", "flower.jpg")
_FIRST = (*_FROM_SKLEARN, "astronaut.png", "coffee.png", "motorcycle_left.png")
_SECOND = ("chelsea.png", "rocket.jpg", "motorcycle_right.png", "camera.png")
SPLITS = {"usual": (_FIRST, _SECOND), "swapped": (_SECOND, _FIRST)}
"""The photographs for calibration, and those for judging."""
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "input_size": (3, 224, 224)}


def _open(name):
    package, folder = ("sklearn", "datasets/images") if name in _FROM_SKLEARN else ("skimage", "data")
    return Image.open(importlib.resources.files(package) / folder / name).convert("RGB")


def crops(count, is_unseen, config=IMAGENET, split="usual"):
    """Squares of half to all of a photograph's shorter side, resized and normalized as timm's `config` says."""
    photos, random = list(map(_open, SPLITS[split][is_unseen])), np.random.default_rng(1 + is_unseen)
    mean, std = torch.tensor([config["mean"], config["std"]])[..., None, None]
    found = []
    for photo in (photos[number % len(photos)] for number in range(count)):
        side = int(min(photo.size) * random.uniform(0.5, 1))
        x, y = (int(random.integers(length - side + 1)) for length in photo.size)
        square = photo.crop((x, y, x + side, y + side)).resize(config["input_size"][1:])
        pixels = torch.from_numpy(np.array(square)).movedim(2, 0) / 255
        found.append((((pixels - mean) / std)[None].contiguous(),))
    return found
