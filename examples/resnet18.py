"""Compile pretrained ResNet-18 for an Ethos-U85, and count how often int8 and float agree on the top class.

Needs timm, which downloads the weights, and scikit-learn, whose two sample photos are cropped at random.
Give a folder of your own photos to use those instead.
"""

import argparse
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision import transforms

import tosac


def build():
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), (torch.zeros(1, 3, 224, 224),)


def load_photos(folder):
    if folder is None:
        return [Image.fromarray(photo) for photo in load_sample_images().images]
    files = [file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() in (".jpg", ".jpeg", ".png")]
    return [Image.open(file).convert("RGB") for file in files] or sys.exit(f"{folder} holds no JPEG or PNG file.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="?", type=Path, help="a folder of JPEG or PNG files")
    parser.add_argument("--crops", type=int, default=50, help="how many crops to compare on")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model, example_inputs = build()
    photos = load_photos(arguments.photos)
    normalize = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    crop = transforms.Compose([transforms.RandomResizedCrop(224, scale=(0.3, 1)), transforms.ToTensor(), normalize])

    def crops(count):
        return (crop(photos[index % len(photos)])[None] for index in range(count))

    compiled = tosac.compile(model, example_inputs, target="ethos-u85-256", calibration=crops(16))
    compiled.save("resnet18.pte")
    print(compiled.report)
    with torch.no_grad():
        agreed = sum(int(model(image).argmax() == compiled.run(image).argmax()) for image in crops(arguments.crops))
    print(f"\nint8 and float agree on the top class for {agreed} of {arguments.crops} new crops")
    print("Wrote resnet18.pte")


if __name__ == "__main__":
    main()
