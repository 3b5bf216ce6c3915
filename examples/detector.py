"""Train a small detector of red and green squares, and compile all of it to plain C for an Ethos-U55 and its CPU."""

import argparse

import torch
from torch import nn
from torch.nn import functional as F
from torchvision.ops import box_iou

import tosac

SIZE, STRIDE, MOST = 32, 4, 5
CENTRES = (torch.cartesian_prod(*[torch.arange(SIZE // STRIDE)] * 2).flip(1) + 0.5) * STRIDE


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential()
        for inputs, stride in ((3, 2), (16, 2), (16, 1)):
            self.trunk.extend([nn.Conv2d(inputs, 16, 3, stride, 1), nn.BatchNorm2d(16), nn.ReLU()])
        self.sides, self.labels = nn.Conv2d(16, 4, 3, padding=1), nn.Conv2d(16, 2, 1)
        self.register_buffer("centres", CENTRES.repeat(1, 2))

    def candidates(self, images):
        """For each cell, a box in pixels and a logit for each class."""
        features = self.trunk(images)
        return self.centres + self.sides(features).flatten(2).mT * STRIDE, self.labels(features).flatten(2).mT

    def forward(self, image):
        """Only the first `count` rows of the results are detections."""
        boxes, logits = (part[0] for part in self.candidates(image))
        best, classes = logits.max(1)
        scores = best.sigmoid()
        kept, count = tosac.nms(boxes, scores, 0.3, MOST, score_threshold=0.5, classes=classes)
        return boxes[kept], scores[kept], classes[kept], count


def scenes(count):
    """Noisy images with a square of each colour, and the boxes of the two."""
    sides = torch.randint(8, 13, (count, 2, 1))
    corners = (torch.rand(count, 2, 2) * (SIZE - sides)).floor()
    pixels = torch.arange(SIZE)
    spans = (pixels >= corners[..., None]) & (pixels < (corners + sides)[..., None])
    images = 0.3 * torch.rand(count, 3, SIZE, SIZE)
    images[:, :2] += 0.7 * (spans[:, :, 1, :, None] & spans[:, :, 0, None, :])
    return images, torch.cat((corners, corners + sides), 2)


def train(model, steps):
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for _ in range(steps):
        images, truth = scenes(16)
        boxes, logits = model.candidates(images)
        middles = (truth[..., :2] + truth[..., 2:]) / 2
        is_near = (CENTRES[:, None] - middles[:, None]).abs().amax(3) < STRIDE
        loss = (boxes[:, :, None] - truth[:, None])[is_near].abs().mean() / STRIDE
        loss += 4 * F.binary_cross_entropy_with_logits(logits, is_near.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def score(detect, images, truths):
    found = reported = 0
    for image, truth in zip(images, truths, strict=True):
        boxes, _, classes, count = detect(image[None])
        hits = (box_iou(truth, boxes) > 0.5) & (classes == torch.arange(2)[:, None])
        found, reported = found + int(hits[:, :count].any(1).sum()), reported + int(count)
    return f"found {found} of {2 * len(images)} squares with {reported} boxes"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200, help="how long to train")
    torch.manual_seed(0)
    model = train(Detector(), parser.parse_args().steps)
    calibration = scenes(32)[0].split(1)
    compiled = tosac.compile(model, calibration[0], "ethos-u55-128", calibration, runtime="none")
    compiled.save("detector.pte")
    compiled.save_firmware("detector")
    print(compiled.report)
    unseen = scenes(25)
    with torch.no_grad():
        print(f"\nfloat: {score(model, *unseen)}\nint8: {score(compiled.run, *unseen)}")
    print("Wrote detector.pte, and firmware in the folder detector")


if __name__ == "__main__":
    main()
