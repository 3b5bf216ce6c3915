"""However data is saved or batched, the same samples come out, or a message that names the cause."""

import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tosac import TosacError
from tosac.inputs import Input, Samples, Signature
from tosac.inputs.signature import signature_of

IMAGES = np.random.default_rng(0).standard_normal((12, 2, 3, 4), dtype=np.float32)
TOKENS = np.arange(60).reshape(12, 5)
LABELS = np.arange(12)


class Takes(nn.Module):
    def forward(self, image, tokens=None):
        return image


class Nested(nn.Module):
    def forward(self, pair, gain, *, mask):
        return (pair["a"] - pair["b"]) * gain + mask


def signature(*examples, module=None, kwargs=None, channels_last=False):
    exported = torch.export.export(module or Takes(), examples, kwargs)
    return signature_of(exported, {}, channels_last)


@pytest.fixture(scope="module")
def one():
    return signature(torch.zeros(1, 2, 3, 4))


@pytest.fixture(scope="module")
def two():
    return signature(torch.zeros(1, 2, 3, 4), torch.zeros(1, 5, dtype=torch.int64))


def read(data, signature):
    samples = list(Samples(data, signature, "calibration"))
    for sample in samples:
        assert [(t.shape, t.dtype) for t in sample] == [(wanted.shape, wanted.dtype) for wanted in signature.inputs]
        assert all(tensor.is_contiguous() for tensor in sample)
    return [torch.cat(tensors).numpy() for tensors in zip(*samples, strict=True)]


def save_folder(path):
    path.mkdir()
    for index, image in enumerate(IMAGES):
        np.savez(path / f"shot {index}", image[None]) if index % 2 else np.save(path / f"shot {index}", image)
    for stray in (".DS_Store", "._shot 0.npy", "Thumbs.db", "notes.txt"):
        (path / stray).write_bytes(b"\0stray")
    (path / "__MACOSX").mkdir()


def save_with_capitals(path):
    with path.open("wb") as file:
        np.save(file, IMAGES)


TENSORS = torch.from_numpy(IMAGES)
SAVED = {
    "along the batch axis.npy": lambda path: np.save(path, IMAGES),
    "on a new axis.npy": lambda path: np.save(path, IMAGES[:, None]),
    "float64.npy": lambda path: np.save(path, IMAGES.astype(np.float64)),
    "big-endian.npy": lambda path: np.save(path, IMAGES.astype(">f4")),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(IMAGES)),
    "CAPITALS.NPY": save_with_capitals,
    "compressed.npz": lambda path: np.savez_compressed(path, IMAGES),
    "données étiquetées.npz": lambda path: np.savez(path, y=LABELS, x=IMAGES, classes=np.array(["a", "b"])),
    "named among twins.npz": lambda path: np.savez(path, other=-IMAGES, image=IMAGES),
    "tensor.pt": lambda path: torch.save(TENSORS.clone().requires_grad_(), path),
    "list.pt": lambda path: torch.save(list(TENSORS.split(1)), path),
    "tuple of samples.pt": lambda path: torch.save(TENSORS.split(1), path),
    "list of tuples.pt": lambda path: torch.save([(image, 3) for image in TENSORS], path),
    "with labels.pt": lambda path: torch.save((TENSORS, torch.from_numpy(LABELS)), path),
    "dictionary.pth": lambda path: torch.save({"image": TENSORS, "epoch": 3}, path),
    "a folder": save_folder,
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name, one, tmp_path):
    SAVED[name](tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path / name, one), [IMAGES])


IN_MEMORY = {
    "tuples": lambda: [(image[None],) for image in TENSORS],
    "generator of arrays": lambda: (image for image in IMAGES),
    "one tensor": lambda: TENSORS,
    "channels-last memory": lambda: TENSORS.contiguous(memory_format=torch.channels_last),
    "dataset": lambda: TensorDataset(TENSORS, torch.from_numpy(LABELS)),
    "loader with labels": lambda: DataLoader(TensorDataset(TENSORS, torch.from_numpy(LABELS)), batch_size=5),
    "loader of dictionaries": lambda: DataLoader([{"pixels": x, "label": 1, "path": "a"} for x in TENSORS], 4),
}


@pytest.mark.parametrize("name", IN_MEMORY)
def test_iterables(name, one):
    np.testing.assert_array_equal(read(IN_MEMORY[name](), one), [IMAGES])


@pytest.mark.parametrize(
    "data",
    [
        {"tokens": TOKENS, "image": IMAGES},
        {"arr_0": IMAGES, "arr_1": TOKENS.astype(np.float32)},
        {"tokens": TOKENS.astype(np.uint16), "labels": LABELS, "pixels": IMAGES},
        [((IMAGES, TOKENS), LABELS)],
        [(IMAGES, TOKENS, LABELS)],
    ],
)
def test_two_inputs_by_name_else_in_order(data, two):
    images, tokens = read(data, two)
    np.testing.assert_array_equal(images, IMAGES)
    np.testing.assert_array_equal(tokens, TOKENS)


def test_nested_keyword_and_number_arguments():
    a, b, mask = torch.randn(3, 1, 4)
    mask[0, 0] = -torch.inf
    nested = signature({"a": a, "b": b}, 2.0, module=Nested(), kwargs={"mask": mask})
    pair = {"b": b, "a": a}
    for sample in (
        (pair, 2.0, mask),
        (pair, 2.0, {"mask": mask}),
        {"mask": mask, "pair": pair},
        {"mask": mask, "pair_b": b, "pair_a": a},
        (a, b, mask),
    ):
        np.testing.assert_array_equal(read([sample], nested), [a, b, mask])


@pytest.mark.parametrize("seed", range(10))
def test_any_batching_is_regrouped_in_order(seed):
    random = np.random.default_rng(seed)
    batch = int(random.integers(2, 8))
    pieces = np.split(IMAGES, np.unique(random.integers(1, 12, 3)))
    (rows,) = read(pieces, Signature([Input("x", (batch, 2, 3, 4), torch.float32)]))
    np.testing.assert_array_equal(rows[:12], IMAGES)
    np.testing.assert_array_equal(rows[12:], IMAGES[12 - 12 % batch :][np.arange(-12 % batch) % (12 % batch or 1)])


def test_channels_last_data_needs_the_option(one):
    nhwc = IMAGES.transpose(0, 2, 3, 1)
    with pytest.raises(TosacError, match="Move the channel axis"):
        read(nhwc, one)
    either = signature(torch.zeros(1, 2, 3, 4), channels_last=True)
    np.testing.assert_array_equal(read([nhwc[:6], IMAGES[6:]], either), [IMAGES])


def test_a_missing_channel_axis_passes_but_extra_channels_do_not():
    grey = Signature([Input("x", (1, 1, 3, 4), torch.float32)])
    np.testing.assert_array_equal(read(IMAGES[:, 0], grey), [IMAGES[:, :1]])
    with pytest.raises(TosacError, match=r"has shape \(1, 2, 3, 4\), but the model takes \(1, 1, 3, 4\)"):
        read(IMAGES[:1], grey)


def test_a_vector_of_the_wrong_length_is_not_regrouped():
    with pytest.raises(TosacError, match="middle of a sample"):
        read([np.zeros(15), np.zeros(17)], Signature([Input("audio", (16,), torch.float32)]))


def test_samples_are_not_kept(one):
    alive = []

    def stream():
        for image in TENSORS:
            alive.append(weakref.ref(copy := image.clone()))
            yield copy

    for _ in Samples(stream(), one, "calibration"):
        assert sum(reference() is not None for reference in alive) <= 2


def with_value(value):
    images = IMAGES.astype(np.float64)
    images[7, 1, 2, 3] = value
    return images


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_value(np.nan), "row 7 of image holds NaN"),
        (with_value(1e300), "row 7 of image holds NaN or infinity"),
        ([], "is empty"),
        (IMAGES[:0], "is empty"),
        (IMAGES[..., :3], r"image has shape \(12, 2, 3, 3\), but the model takes \(1, 2, 3, 4\)"),
        (IMAGES.astype(np.uint8), "raw pixels"),
        (IMAGES.astype(np.int16), "raw sound"),
        (torch.from_numpy(IMAGES) * 1j, "Give real numbers"),
        ("~nobody-has-this-name.npy", "no data file"),
        (IMAGES.astype(np.complex64), "complex64"),
        ({"train": IMAGES, "test": IMAGES}, r"holds train \(12, 2, 3, 4\), test"),
        (["cat.jpg"], "item 0 .* holds str"),
        (8, "is a int"),
        ("no such file.npz", "no data file or folder no such file.npz"),
    ],
)
def test_bad_data(data, message, one):
    with pytest.raises(TosacError, match=message):
        read(data, one)


@pytest.mark.parametrize(
    ("tokens", "message"), [(TOKENS[:5], "12 rows of image, 5 rows of tokens"), (TOKENS / 2, "torch.int64 cannot")]
)
def test_bad_second_input(tokens, message, two):
    with pytest.raises(TosacError, match=message):
        read({"image": IMAGES, "tokens": tokens}, two)


@pytest.mark.parametrize("name", ["float64.npy", "compressed.npz", "tensor.pt"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.99])
def test_cut_files(name, kept, one, tmp_path):
    path = tmp_path / name
    SAVED[name](path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(TosacError, match=f"{name} is cut short"):
        read(path, one)


def test_data_files_hold_no_objects(one, tmp_path):
    torch.save(nn.ReLU(), tmp_path / "module.pt")
    np.savez(tmp_path / "objects.npz", np.array([{}]))
    for path in tmp_path.iterdir():
        with pytest.raises(TosacError, match="other objects than arrays"):
            read(path, one)


def test_folder_without_data(one, tmp_path):
    (tmp_path / "cat.jpg").touch()
    with pytest.raises(TosacError, match=r"holds no \.npz"):
        read(tmp_path, one)
