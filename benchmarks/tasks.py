"""Task figures on real data, for the float model, tosac's program and the peer's quantized graph.

No sample that is scored was used for calibration.
"""

import argparse

import models
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import tosac

CALIBRATION_SAMPLES = 16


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
        guesses = torch.cat([predict(image[None]) for image in test]).argmax(1)
        return f"{(guesses == test_labels).float().mean():.2%}"

    calibration = [(image[None],) for image in train[:CALIBRATION_SAMPLES]]
    return f"Digits CNN: accuracy on {len(test)} test images", model.eval(), calibration, score


def pretrained(name, count):
    """The model, its calibration samples, other samples, and its answers to those."""
    model, inputs = models.build(name)
    samples = models.samples(name, inputs, CALIBRATION_SAMPLES + count, seed=1)
    calibration, scored = samples[:CALIBRATION_SAMPLES], samples[CALIBRATION_SAMPLES:]
    return model, calibration, scored, predictions(model, scored)


@torch.no_grad()
def predictions(predict, samples):
    return torch.cat([predict(*sample) for sample in samples])


def resnet18():
    model, calibration, crops, expected = pretrained("resnet18", 100)

    def score(predict):
        return f"{(predictions(predict, crops).argmax(1) == expected.argmax(1)).float().mean():.0%}"

    return f"ResNet-18: top-1 agreement with float on {len(crops)} photo crops", model, calibration, score


def minilm():
    model, calibration, passages, expected = pretrained("minilm", 32)

    def score(predict):
        cosines = torch.cosine_similarity(predictions(predict, passages).mean(1), expected.mean(1))
        return f"{cosines.mean():.4f} (lowest {cosines.min():.4f})"

    return f"MiniLM: embedding cosine to float on {len(passages)} passages", model, calibration, score


TASKS = {task.__name__: task for task in (digits, resnet18, minilm)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--target", default="ethos-u85-256")
    parser.add_argument("--precision", choices=["int8", "a16w8"], default="int8")
    parser.add_argument("--ours-only", action="store_true")
    arguments = parser.parse_args()

    print(f"| Task | float | tosac {arguments.precision} | peer {arguments.precision} |\n|---|--:|--:|--:|")
    for name in arguments.tasks:
        title, model, calibration, score = TASKS[name]()
        exported = torch.export.export(model, calibration[0])
        ours = tosac.compile(exported, target=arguments.target, calibration=calibration, precision=arguments.precision)
        scores = [score(model), score(ours.run), "not run"]
        if not arguments.ours_only:
            import peer

            scores[-1] = score(peer.quantize(exported, arguments.target, arguments.precision, calibration))
        print(f"| {title} |", " | ".join(scores), "|", flush=True)


if __name__ == "__main__":
    main()
