"""Non-maximum suppression with a fixed number of results, against torchvision's."""

import pytest
import torch
from torchvision import ops

import tosac
from tosac_tests.judging import U55, U85, net, on_cpu, run_both

MOST = 12


def crowd(count=40):
    """On a coarse grid, so that scores tie, overlaps meet the threshold and some boxes are empty."""
    low = torch.randint(0, 5, (count, 2)).float()
    boxes = torch.cat((low, low + torch.randint(0, 6, (count, 2))), 1)
    return boxes, torch.randint(0, 10, (count,)) / 10, torch.randint(0, 3, (count,))


def expected(boxes, scores, classes, iou, least):
    (good,) = torch.where(scores > least)
    apart = boxes if classes is None else boxes + 100 * classes[:, None]
    kept = good[ops.nms(apart[good], scores[good], iou)].tolist()[:MOST]
    return kept + [0] * (MOST - len(kept)), len(kept)


@pytest.mark.parametrize(("iou", "least", "by_class"), [(0.5, -torch.inf, False), (0.2, 0.65, True), (0, 0.35, False)])
def test_every_runtime_agrees_with_torchvision(stock_runtime, tmp_path, iou, least, by_class):
    def body(_, boxes, scores, classes):
        return tosac.nms(boxes, scores, iou, MOST, score_threshold=least, classes=classes if by_class else None)

    torch.manual_seed(0)
    calls = [crowd() for _ in range(30)]
    calls[1][1].fill_(-torch.inf)
    calls[2][1][::2] = torch.nan
    torch.export.save(torch.export.export(net(body), calls[0]), tmp_path / "nms.pt2")
    compiled = tosac.compile(tmp_path / "nms.pt2", target="portable")
    compiled.save(tmp_path / "nms.pte")
    stock = stock_runtime.run((tmp_path / "nms.pte").read_bytes(), calls)
    for (boxes, scores, classes), from_stock in zip(calls, stock, strict=True):
        want = expected(boxes, scores, classes if by_class else None, iou, least)
        for kept, count in (body(None, boxes, scores, classes), compiled.run(boxes, scores, classes), from_stock):
            assert (kept.tolist(), int(count)) == want


@pytest.mark.filterwarnings("ignore::tosac.AccuracyWarning")
@pytest.mark.parametrize("target", [U55, U85])
def test_after_an_npu_it_is_exact_on_what_the_npu_gives(target):
    def body(model, x):
        rows = model.head(x)
        boxes, scores = torch.cat((rows[:, :2], rows[:, :2] + 3 * rows[:, 2:4].sigmoid()), 1), rows[:, 4].sigmoid()
        kept, count = tosac.nms(boxes, scores, 0.3, MOST, score_threshold=0.5)
        return boxes, scores, kept, count, boxes[kept]

    torch.manual_seed(0)
    samples = list(torch.randn(8, 30, 8))
    compiled = tosac.compile(net(body, head=torch.nn.Linear(8, 5)), samples[0], target, samples)
    assert "nms" in on_cpu(compiled) and "linear" not in on_cpu(compiled)
    for x in torch.randn(3, 30, 8):
        boxes, scores, kept, count, chosen = run_both(compiled, x)
        assert (kept.tolist(), int(count)) == expected(boxes, scores, None, 0.3, 0.5)
        torch.testing.assert_close(chosen, boxes[kept], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "body",
    [
        lambda _, boxes, scores: boxes[ops.nms(boxes, scores, 0.5)],
        lambda _, boxes, scores: boxes[scores > 0.5],
        lambda _, boxes, scores: boxes if len(boxes[scores > 0.5]) > 3 else -boxes,
    ],
)
def test_a_result_of_varying_length_is_refused_quietly_and_names_the_helper(body, capfd):
    with pytest.raises(tosac.TosacError, match=r"tosac\.nms"):
        tosac.compile(net(body), crowd()[:2], "portable")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": torch.zeros(1, 40, 4)}, r"boxes \[N, 4\]"),
        ({"classes": torch.zeros(3)}, "one class for each"),
        ({"max_results": 0}, "positive int"),
        ({"iou_threshold": 50}, "IoU in 0..1"),
    ],
)
def test_bad_arguments(change, message):
    good = {"boxes": torch.zeros(40, 4), "scores": torch.zeros(40), "iou_threshold": 0.5, "max_results": 3}
    with pytest.raises(ValueError, match=message):
        tosac.nms(**good | change)
