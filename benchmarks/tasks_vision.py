"""Tasks on images."""

import photographs
import timm
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from task import CALIBRATION_SAMPLES, Field, Task, agreement, predictions, sqnr_db
from torch import nn
from transformers import AutoModel


def digits():
    """A small CNN's test accuracy on scikit-learn's handwritten digits."""
    torch.manual_seed(0)
    data = load_digits()
    images, labels = torch.tensor(data.images, dtype=torch.float32)[:, None] / 16, torch.tensor(data.target)
    train, test, train_labels, test_labels = train_test_split(images, labels, test_size=0.4, random_state=0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(300):
        batch = torch.randint(len(train), (32,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(train[batch]), train_labels[batch]).backward()
        optimizer.step()

    def score(predict):
        guesses = predictions(predict, [(image[None],) for image in test]).argmax(1)
        return f"{(guesses == test_labels).float().mean():.2%}"

    calibration = [(image[None],) for image in train[:CALIBRATION_SAMPLES]]
    return Task(f"Digits CNN: accuracy on {len(test)} test images", model.eval(), calibration, score)


def _on_crops(title, model, count, measure):
    scored = photographs.crops(count, is_unseen=True)
    expected = predictions(model, scored)
    return Task(
        f"{title} on {count} crops of other photographs (SQNR)",
        model,
        photographs.crops(CALIBRATION_SAMPLES, is_unseen=False),
        lambda predict: (
            f"{measure(expected, given := predictions(predict, scored))} ({sqnr_db(expected, given):.1f} dB)"
        ),
    )


def _classifier(title, name):
    model = timm.create_model(name, pretrained=True).eval()
    return _on_crops(f"{title}: top-1 agreement with float", model, 100, lambda *pair: f"{agreement(*pair):.0%}")


def resnet18():
    return _classifier("ResNet-18", "resnet18.a1_in1k")


def resnet50():
    return _classifier("ResNet-50", "resnet50.a1_in1k")


def dinov2():
    model = Field(AutoModel.from_pretrained("facebook/dinov2-small"), "pooler_output")
    title = "DINOv2-small: embedding cosine to float"
    return _on_crops(title, model, 16, lambda *pair: f"{torch.cosine_similarity(*pair).mean():.4f}")
